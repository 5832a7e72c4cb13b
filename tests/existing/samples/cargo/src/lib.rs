/// The bug: the format is little-endian, and this reads the CPU's own order.
pub fn read_length(header: [u8; 4]) -> u32 {
    u32::from_ne_bytes(header)
}

#[test]
fn reads_length() {
    assert_eq!(read_length([5, 0, 0, 0]), 5);
}
