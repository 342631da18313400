//! The fuzzer's seeds, and all that it has ever found.

#[path = "../../fuzz/checks.rs"]
mod checks;

#[test]
fn every_kept_case_passes() {
    let targets = [
        ("scan", checks::scan as fn(&[u8])),
        ("cursor", checks::cursor),
        ("request", checks::request),
        ("avro", checks::avro),
        ("protobuf", checks::protobuf),
    ];
    for (target, check) in targets {
        let cases =
            std::fs::read_dir(format!("{}/fuzz/cases/{target}", env!("CARGO_MANIFEST_DIR")))
                .unwrap();
        let cases: Vec<_> =
            cases.map(|case| std::fs::read(case.unwrap().path()).unwrap()).collect();
        assert!(!cases.is_empty(), "{target}");
        cases.iter().for_each(|case| check(case));
    }
}
