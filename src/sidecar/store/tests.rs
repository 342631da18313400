use super::*;

fn open(store: &Store, topic: &str) -> Namespace {
    store.open_namespace(topic, "", "identity").unwrap()
}

/// A store in which the topics `a` and `b` have one value each.
fn filled() -> (Store, TempDir) {
    let dir = TempDir::new().unwrap();
    let store = Store::new(dir.path());
    for topic in ["a", "b"] {
        let mut writes = open(&store, topic).write();
        writes.put(b"key".to_vec(), b"value");
        writes.commit().unwrap();
    }
    (store, dir)
}

fn has_value(store: &Store, topic: &str) -> bool {
    open(store, topic).read().get(b"key").unwrap().is_some()
}

#[test]
fn a_database_whose_creation_was_interrupted_is_replaced() {
    let dir = TempDir::new().unwrap();
    let folder = dir.path().join(format!("derived/{FORMAT}-0"));
    fs::create_dir_all(&folder).unwrap();
    // fjall writes its version file last.
    fs::write(folder.join("0.jnl"), b"").unwrap();
    let store = Store::new(dir.path());
    assert!(matches!(store.open_namespace("a", "", "identity"), Err(StoreError::Corrupt(_))));
    assert!(!has_value(&store, "a"));
}

#[test]
fn an_io_error_discards_nothing() {
    let (store, _dir) = filled();
    let namespace = open(&store, "a");
    for code in [libc::ENOSPC, libc::EMFILE, libc::EIO] {
        let error = fjall::Error::Storage(io::Error::from_raw_os_error(code).into());
        store.recover(&namespace, &error.into());
    }
    assert!(namespace.is_current());
    assert!(has_value(&store, "a") && has_value(&store, "b"));
}

#[test]
fn a_poisoned_database_is_reopened_whole_once_its_readers_are_gone() {
    let (store, _dir) = filled();
    let namespace = open(&store, "a");
    store.recover(&namespace, &fjall::Error::Poisoned.into());
    assert!(!namespace.is_current());
    assert!(matches!(store.open_namespace("a", "", "identity"), Err(StoreError::Poisoned)));
    drop(namespace);
    assert!(has_value(&store, "a") && has_value(&store, "b"));
}

#[test]
fn corruption_discards_one_topic() {
    let errors = [
        fjall::Error::Storage(fjall::LsmError::InvalidTrailer),
        fjall::Error::Io(ErrorKind::UnexpectedEof.into()),
        fjall::Error::Io(io::Error::from_raw_os_error(libc::ENOENT)),
    ];
    for error in errors {
        let (store, _dir) = filled();
        let (damaged, other) = (open(&store, "a"), open(&store, "b"));
        store.recover(&damaged, &error.into());
        assert!(!has_value(&store, "a") && has_value(&store, "b"));
        assert!(!damaged.is_current() && other.is_current());

        // A late report must not delete the namespace that took its place.
        let rebuilt = open(&store, "a");
        store.recover(&damaged, &StoreError::Panicked);
        assert!(rebuilt.is_current());
    }
}

#[test]
fn a_database_that_cannot_be_opened_is_replaced() {
    let (store, dir) = filled();
    drop(store);
    fs::write(dir.path().join(format!("derived/{FORMAT}-0/version")), "garbage").unwrap();
    let store = Store::new(dir.path());
    assert!(matches!(store.open_namespace("a", "", "identity"), Err(StoreError::Corrupt(_))));
    assert!(!has_value(&store, "a") && !has_value(&store, "b"));
}
