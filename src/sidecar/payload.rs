//! A summary as replicas share it through the metadata topic.

use serde::{Deserialize, Serialize};

use super::discovered::Discovered;
use super::epochs;
use super::error::StoreError;
use super::store::FORMAT;
use crate::log::{ByPartition, Epoch, Epochs, Offset, Partition, PerPartition};

#[derive(Serialize, Deserialize)]
pub enum Payload {
    Block { partition: Partition, from: Offset, to: Offset, body: Vec<u8> },
    Schema { ends: PerPartition<Offset>, discovered: Discovered },
}

impl Payload {
    /// The store's format number, the payload, and the leader epochs in which it matched the log.
    /// The epochs come last, where releases that do not know of them ignore them.
    pub fn encode(&self, epochs: &Epochs) -> Result<Vec<u8>, StoreError> {
        let own = epochs.iter().filter(|(partition, _)| match self {
            Self::Block { partition: own, .. } => partition == own,
            Self::Schema { .. } => true,
        });
        let mut bytes = postcard::to_extend(self, vec![FORMAT])?;
        bytes.extend(epochs::encode(&own.collect())?);
        Ok(bytes)
    }

    /// `None` for another format.
    pub fn decode(bytes: &[u8]) -> Option<(Self, ByPartition<Epoch>)> {
        let (payload, rest) = postcard::take_from_bytes(bytes.strip_prefix(&[FORMAT])?).ok()?;
        Some((payload, epochs::decode(rest).ok()?.into_iter().collect()))
    }

    /// For each partition that it describes, the offset after the last record.
    pub fn ends(&self) -> Vec<(Partition, Offset)> {
        match self {
            Self::Block { partition, to, .. } => vec![(*partition, *to)],
            Self::Schema { ends, .. } => ends
                .iter()
                .map(|(partition, end)| (partition, *end))
                .filter(|(_, end)| end.0 > 0)
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored in users' metadata topics, so these bytes never change.
    const WITHOUT_EPOCHS: &[u8] = &[1, 0, 2, 5, 60, 1, 9];
    const WITH_EPOCHS: &[u8] = &[1, 0, 2, 5, 60, 1, 9, 1, 1, 2, 7];

    #[test]
    fn values_with_and_without_epochs_keep_their_bytes() {
        let (payload, epochs) = Payload::decode(WITHOUT_EPOCHS).unwrap();
        assert_eq!(payload.ends(), [(Partition(2), Offset(60))]);
        assert!(epochs.is_empty());

        let epochs = [(Partition(0), Epoch(3)), (Partition(2), Epoch(7))].into_iter().collect();
        assert_eq!(payload.encode(&epochs).unwrap(), WITH_EPOCHS);
        assert_eq!(Payload::decode(WITH_EPOCHS).unwrap().1, [(Partition(2), Epoch(7))].into());
        // As earlier releases read it.
        assert!(postcard::from_bytes::<Payload>(&WITH_EPOCHS[1..]).is_ok());
    }
}
