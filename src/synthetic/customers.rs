//! Made-up customers, as in Hyperstream's examples.

use fastrand::Rng;
use serde_json::json;

const FIRST_NAMES: &str =
    "Ada Boris Chloe Dmitri Elena Farid Greta Hiro Ines Jonas Kira Luis Mina Noor Omar Priya";
const LAST_NAMES: &str =
    "Abara Berger Costa Dahl Eze Fischer Gupta Haddad Ito Jansen Kowalski Lund Moreau Novak";

/// NDJSON with `Name` and `Age`. The customer that the examples query is a third of the way in.
pub fn customers(count: usize) -> String {
    let mut rng = Rng::with_seed(1);
    let [first, last] = [FIRST_NAMES, LAST_NAMES].map(|names| names.split(' ').collect::<Vec<_>>());
    let customer = |number| {
        let name = format!("{} {}", first[rng.usize(..first.len())], last[rng.usize(..last.len())]);
        let (name, age) = if number == count / 3 {
            ("Judith Gottlieb".to_owned(), 42)
        } else {
            (name, rng.u32(18..90))
        };
        format!("{}\n", json!({"Name": name, "Age": age}))
    };
    (0..count).map(customer).collect()
}
