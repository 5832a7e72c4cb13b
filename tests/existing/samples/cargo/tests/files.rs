#[test]
fn crashes() {
    std::process::abort();
}

#[test]
fn reads_data_file() {
    let whole = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/word.txt");
    for path in [whole, "tests/word.txt"] {
        assert_eq!(std::fs::read_to_string(path).unwrap(), "hello\n");
    }
}

#[test]
#[ignore]
fn skips() {}
