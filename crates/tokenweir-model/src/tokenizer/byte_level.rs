//! GPT-2's spelling of bytes as printable characters, which byte-level vocabularies are written in.

/// Printable bytes stand for themselves, and the others for U+0100 onwards, in order.
const LETTERS: [char; 256] = {
    let mut letters = ['\0'; 256];
    let (mut byte, mut next) = (0, 0x100);
    while byte < 256 {
        if matches!(byte, 0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) {
            letters[byte] = byte as u8 as char;
        } else {
            letters[byte] = char::from_u32(next).unwrap();
            next += 1;
        }
        byte += 1;
    }
    letters
};

const BYTES: [Option<u8>; 0x144] = {
    let mut bytes = [None; 0x144];
    let mut byte = 0;
    while byte < 256 {
        bytes[LETTERS[byte] as usize] = Some(byte as u8);
        byte += 1;
    }
    bytes
};

pub(super) fn spell(bytes: &[u8]) -> String {
    bytes
        .iter()
        .map(|&byte| LETTERS[usize::from(byte)])
        .collect()
}

/// The bytes that a token spells, unless it has other characters, as an added token may.
pub(super) fn read(token: &str) -> Option<Vec<u8>> {
    token
        .chars()
        .map(|letter| *BYTES.get(letter as usize)?)
        .collect()
}
