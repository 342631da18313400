//! What the other threads send to the one that writes the output.

pub enum Message {
    /// From the connection with this index.
    Frames(usize, Vec<Frame>),
    Notice(String),
    /// From the server, which repeats it to every connection.
    Warning(String),
    Failed(anyhow::Error),
    Signal(i32),
}

#[derive(Default)]
pub struct Frame {
    pub kind: FrameKind,
    pub data: Vec<u8>,
    pub id: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum FrameKind {
    Message,
    Position,
    Gap,
    End,
    #[default]
    Other,
}
