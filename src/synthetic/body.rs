//! Article bodies, put together from blocks that are built and JSON-escaped once per language.

use fastrand::Rng;
use serde_json::Value;

use super::language::{Language, Vocabulary, pick};

/// A piece of content as both HTML and wikitext, escaped for use inside a JSON string.
struct Block {
    html: String,
    wikitext: String,
    /// The length of the wikitext before escaping.
    length: Length,
}

#[derive(Clone, Copy, Default)]
pub struct Length {
    pub characters: usize,
    pub bytes: usize,
}

impl Block {
    fn new(html: &str, wikitext: &str) -> Self {
        Self {
            html: escape(html),
            wikitext: escape(wikitext),
            length: Length { characters: wikitext.chars().count(), bytes: wikitext.len() },
        }
    }
}

pub struct BlockPool {
    blocks: Vec<Block>,
}

pub struct Body<'a> {
    opening: Block,
    blocks: Vec<&'a Block>,
}

impl BlockPool {
    pub fn new(words: &Vocabulary, rng: &mut Rng) -> Self {
        Self { blocks: (0..1024).map(|_| block(words, rng)).collect() }
    }

    /// A body of about `size` bytes of JSON. With the same `seed`, a larger one extends a smaller.
    pub fn body(&self, language: &Language, title: &str, seed: u64, size: usize) -> Body<'_> {
        let code = language.code;
        let direction = language.direction();
        let opening = Block::new(
            &format!(
                "<!DOCTYPE html>\n<!-- Synthetic article: all text is generated. -->\n\
                 <html><head><meta charset=\"utf-8\"/><title>{title}</title></head>\
                 <body lang=\"{code}\" dir=\"{direction}\" class=\"mw-parser-output\">\n"
            ),
            &format!("<!-- Synthetic article. -->\n'''{title}'''\n"),
        );
        let mut rng = Rng::with_seed(seed);
        let mut blocks = Vec::new();
        let mut filled = 0;
        while filled < size {
            let block = pick(&mut rng, &self.blocks);
            filled += block.html.len() + block.wikitext.len();
            blocks.push(block);
        }
        Body { opening, blocks }
    }
}

impl Body<'_> {
    fn parts(&self) -> impl Iterator<Item = &Block> {
        std::iter::once(&self.opening).chain(self.blocks.iter().copied())
    }

    pub fn wikitext_length(&self) -> Length {
        self.parts().fold(Length::default(), |sum, block| Length {
            characters: sum.characters + block.length.characters,
            bytes: sum.bytes + block.length.bytes,
        })
    }

    /// Appends the `article_body` object.
    pub fn write(&self, json: &mut String) {
        json.push_str(r#"{"html":""#);
        json.extend(self.parts().map(|block| block.html.as_str()));
        json.push_str(r#"</body></html>","wikitext":""#);
        json.extend(self.parts().map(|block| block.wikitext.as_str()));
        json.push_str(r#""}"#);
    }
}

fn escape(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn block(words: &Vocabulary, rng: &mut Rng) -> Block {
    let mut html = String::new();
    let mut wikitext = String::new();
    if rng.u32(..5) == 0 {
        let heading = words.title(rng, 2);
        html += &format!("<h2 id=\"{}\">{heading}</h2>\n", heading.replace(' ', "_"));
        wikitext += &format!("== {heading} ==\n");
    }
    let (open, close, bullet) = *pick(rng, &[("<p", "</p>", ""), ("<ul><li", "</li></ul>", "* ")]);
    html += &format!("{open} id=\"mw{:x}\">", rng.u16(..));
    wikitext += bullet;
    let sentence = words.sentence(rng);
    html += &sentence;
    wikitext += &sentence;
    for _ in 0..rng.u32(2..=4) {
        let (as_html, as_wikitext) = inline(words, rng);
        html += &(as_html + " ");
        wikitext += &(as_wikitext + " ");
    }
    Block::new(&format!("{html}{close}\n"), &format!("{wikitext}\n\n"))
}

/// A link, a reference or a template, as HTML and as wikitext.
fn inline(words: &Vocabulary, rng: &mut Rng) -> (String, String) {
    let title = words.title(rng, 2);
    let text = words.phrase(rng, 1);
    let path = title.replace(' ', "_");
    let id = rng.u16(..);
    let n = rng.u32(1..200);
    match rng.u32(..5) {
        0 => (
            format!(
                r##"<sup about="#mwt{n}" class="mw-ref" id="cite_ref-{n}" typeof="mw:Extension/ref" data-mw='{{"name":"ref","attrs":{{"name":"r{n}"}}}}'><a href="#cite_note-{n}">[{n}]</a></sup>"##
            ),
            format!(r#"<ref name="r{n}">{title}</ref>"#),
        ),
        1 => (
            format!(
                r##"<span about="#mwt{n}" typeof="mw:Transclusion" data-mw='{{"parts":[{{"template":{{"target":{{"wt":"{title}"}},"params":{{"1":{{"wt":"{text}"}}}},"i":0}}}}]}}'>{text}</span>"##
            ),
            format!("{{{{{title}|{text}}}}}"),
        ),
        _ => (
            format!(
                r#"<a rel="mw:WikiLink" href="./{path}" title="{title}" id="mw{id:x}">{text}</a>"#
            ),
            format!("[[{title}|{text}]]"),
        ),
    }
}
