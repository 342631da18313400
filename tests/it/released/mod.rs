//! What a release has stored or promised must go on working. `tests/fixtures/README.md` describes
//! the files. If a test here fails, mend weir and not the fixture.

mod answers;
pub mod fixture;
mod kafka;
mod names;
mod stored;
