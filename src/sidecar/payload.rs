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
    /// The epochs, and then a schema's declared types, come last, where releases that do not know of
    /// them ignore them.
    pub fn encode(&self, epochs: &Epochs) -> Result<Vec<u8>, StoreError> {
        let own = epochs.iter().filter(|(partition, _)| match self {
            Self::Block { partition: own, .. } => partition == own,
            Self::Schema { .. } => true,
        });
        let mut bytes = postcard::to_extend(self, vec![FORMAT])?;
        bytes.extend(epochs::encode(&own.collect())?);
        if let Self::Schema { discovered, .. } = self {
            bytes.extend(discovered.encode_declared()?);
        }
        Ok(bytes)
    }

    /// `None` for another format.
    pub fn decode(bytes: &[u8]) -> Option<(Self, ByPartition<Epoch>)> {
        let (mut payload, mut rest) =
            postcard::take_from_bytes::<Self>(bytes.strip_prefix(&[FORMAT])?).ok()?;
        let epochs = epochs::take(&mut rest).ok()?.into_iter().collect();
        if let Self::Schema { discovered, .. } = &mut payload {
            discovered.decode_declared(rest).ok()?;
        }
        Some((payload, epochs))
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
    use crate::event::schema::{Primitive, Type};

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

    #[test]
    fn a_schema_with_declared_types_keeps_its_bytes() {
        // `d` has had only dates, and the record `r` declares that and the decimal `p`.
        let schema = [1, 1, 1, 9, 0, 1, 1, b'd', 0x80, 0x10, 0, 0, 0, 9, 90, 1, 0];
        let declared = [1, 3, 1, b'r', 2, 1, b'd', 2, 5, 0, 1, b'p', 2, 4, 9, 2, 0, 0];
        let stored = [&schema[..], &declared].concat();
        let (payload, _) = Payload::decode(&stored).unwrap();
        assert_eq!(payload.encode(&Epochs::default()).unwrap(), stored);
        let Payload::Schema { discovered, .. } = payload else { panic!("it is no schema") };
        let price = Primitive::Decimal { precision: 9, scale: 2 };
        assert_eq!(
            discovered.schema.sql_columns(&[]),
            [("d".into(), Type::converted(Primitive::Date)), ("p".into(), Type::converted(price))]
        );
    }
}
