use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;

use crate::{Folder, fixture, npy, read_fixture, refusal};

fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        archive.start_file(*name, SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// An archive of one file, whose directory claims this compression method and unpacked size.
fn claiming(contents: &[u8], method: u8, unpacked_bytes: u32) -> Vec<u8> {
    let mut bytes = archive(&[("a.npy", contents)]);
    let entry = bytes.windows(4).rposition(|window| window == b"PK\x01\x02").unwrap();
    bytes[entry + 10] = method;
    bytes[entry + 24..][..4].copy_from_slice(&unpacked_bytes.to_le_bytes());
    bytes
}

#[test]
#[cfg(unix)]
fn names_and_paths_may_hold_spaces_colons_and_accents() {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("run.npz:1")).unwrap();
    let folder = folder.with("run.npz:1/à 12:30.NPZ", &fixture("several.npz"));
    let first_row = read_fixture("grey.npy").1[..7].to_vec();
    assert_eq!(folder.read("run.npz:1/à 12:30.NPZ:débit: 2").unwrap(), (vec![7], first_row));
}

#[test]
fn other_files_in_the_archive_are_passed_over() {
    let bytes = archive(&[("notes.txt", b"!"), ("__MACOSX/._a.npy", b"?"), ("a.NPY", &npy("|b1", "(1,)", &[1]))]);
    assert_eq!(Folder::new().with("a.npz", &bytes).read("a.npz").unwrap(), (vec![1], vec![1.0f32]));
}

#[test]
fn refusals() {
    const DEFLATE: u8 = 8;
    const BZIP2: u8 = 12;
    let (small, mut flipped) = (npy("<f4", "(1,)", &[0; 4]), fixture("grey.npz"));
    flipped[200] ^= 1;
    let messages = [
        refusal("a.npz", &fixture("several.npz")),
        refusal("a.npz:gray", &fixture("several.npz")),
        refusal("a.npz:grey", &fixture("grey.npy")),
        refusal("a.npz", &fixture("objects.npz")),
        refusal("a.npz", &fixture("grey.npz")[..300]),
        refusal("a.npz", &flipped),
        refusal("a.npz", &archive(&[])),
        refusal("a.pt", &archive(&[("model/data.pkl", b"\x80\x02")])),
        refusal("a.xlsx", &archive(&[("xl/workbook.xml", b"")])),
        refusal("a.npz", &archive(&[("a.npy", &npy("<f8", "(100000, 100000)", &[0; 8]))])),
        refusal("a.npz", &claiming(&small, BZIP2, 80)),
        refusal("a.npz", &claiming(&small, DEFLATE, 4_000_000_000)),
        refusal("a.npz", &claiming(&vec![0; 4_000_000], DEFLATE, 4_000_000_000)),
    ];
    insta::assert_snapshot!(messages.join("\n"));
}
