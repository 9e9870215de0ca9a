//! Just enough PNG to write a picture, without compression.

/// The file for rows of `width` RGB pixels. A row has fewer than 21845.
pub fn encode(width: usize, pixels: &[[u8; 3]]) -> Vec<u8> {
    let height = pixels.len() / width;
    let (mut zlib, mut adler) = (vec![0x78, 0x01], [1u32, 0]);
    for (number, row) in pixels.chunks(width).enumerate() {
        // Each row is a stored block, and starts with the byte for no filter.
        let line = [&[0], row.as_flattened()].concat();
        let len = line.len() as u16;
        zlib.push(u8::from(number + 1 == height));
        zlib.extend([len.to_le_bytes(), (!len).to_le_bytes()].as_flattened().iter().chain(&line));
        for byte in line {
            adler[0] = (adler[0] + u32::from(byte)) % 65_521;
            adler[1] = (adler[1] + adler[0]) % 65_521;
        }
    }
    zlib.extend((adler[1] << 16 | adler[0]).to_be_bytes());

    let rgb_of_8_bits = [8, 2, 0, 0, 0];
    let header = [&(width as u32).to_be_bytes()[..], &(height as u32).to_be_bytes(), &rgb_of_8_bits].concat();
    [b"\x89PNG\r\n\x1a\n".to_vec(), chunk(b"IHDR", &header), chunk(b"IDAT", &zlib), chunk(b"IEND", &[])].concat()
}

fn chunk(kind: &[u8; 4], data: &[u8]) -> Vec<u8> {
    let add_byte =
        |crc: u32, &byte: &u8| (0..8).fold(crc ^ u32::from(byte), |crc, _| (crc >> 1) ^ ((crc & 1) * 0xedb8_8320));
    let crc = !kind.iter().chain(data).fold(!0, add_byte);
    [&(data.len() as u32).to_be_bytes(), kind, data, &crc.to_be_bytes()].concat()
}
