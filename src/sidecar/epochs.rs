//! The leader epochs in which derived data is known to match the log, as they are stored.

use super::error::StoreError;
use super::store::{StoreSnapshot, WriteBatch, key};
use crate::log::{Epoch, Epochs, Partition};

const VERSION: u8 = 1;
/// The key prefix for what concerns all the jobs of a namespace.
pub const NAMESPACE_OWNER: u64 = 0;

pub fn encode(epochs: &Epochs) -> Result<Vec<u8>, StoreError> {
    Ok(postcard::to_extend(&epochs.iter().collect::<Vec<_>>(), vec![VERSION])?)
}

/// No bytes mean no epochs, which is what earlier releases stored.
pub fn take(bytes: &mut &[u8]) -> Result<Vec<(Partition, Epoch)>, StoreError> {
    match *bytes {
        [] => Ok(Vec::new()),
        [VERSION, stored @ ..] => {
            let (epochs, rest) = postcard::take_from_bytes(stored)?;
            *bytes = rest;
            Ok(epochs)
        }
        [version, ..] => {
            Err(StoreError::InvalidValue(format!("leader epochs in format {version}")))
        }
    }
}

pub fn load(stored: &StoreSnapshot) -> Result<Epochs, StoreError> {
    let bytes = stored.get(&key(NAMESPACE_OWNER, b'e', &[]))?;
    Ok(take(&mut bytes.as_deref().unwrap_or_default())?.into_iter().collect())
}

pub fn save(epochs: &Epochs, writes: &mut WriteBatch) -> Result<(), StoreError> {
    writes.put(key(NAMESPACE_OWNER, b'e', &[]), &encode(epochs)?);
    Ok(())
}
