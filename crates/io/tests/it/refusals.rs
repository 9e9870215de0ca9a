use crate::{Folder, header, npy, npy_with_header, refusal};

#[test]
#[cfg(unix)]
fn messages_name_the_file_what_was_found_and_what_was_expected() {
    let files: [(&str, &[u8]); 18] = [
        ("model.safetensors", b"version https://"),
        ("values.bin", &[0; 12]),
        ("empty.npy", b""),
        ("text.npy", b"1, 2, 3\n"),
        ("archive.npz", b"PK\x03\x04...."),
        ("model.pkl", b"\x80\x04\x95...."),
        ("version.npy", &npy_with_header(4, "", &[])),
        ("long-header.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff"),
        ("cut-header.npy", &npy("<f4", "(2, 3)", &[])[..30]),
        ("cut-values.npy", &npy("<f4", "(2, 3)", &[0; 23])),
        ("petabytes.npy", &npy("<f8", "(1000000000, 1000000)", &[0; 8])),
        ("overflow.npy", &npy("<f4", "(0, 4294967296, 4294967296)", &[])),
        ("negative.npy", &npy("<f4", "(-1,)", &[])),
        ("rank.npy", &npy("<f4", &format!("({})", "1,".repeat(65)), &[0; 4])),
        ("order.npy", &npy_with_header(1, &header("<f4", "None", "()"), &[0; 4])),
        ("complex.npy", &npy("<c8", "()", &[0; 8])),
        ("objects.npy", &npy("|O", "()", b"\x80\x04")),
        ("records.npy", &npy_with_header(1, "{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': ()}", &[0; 4])),
    ];
    let folder =
        files.iter().fold(Folder::new().with("raw", &[0; 8]), |folder, (name, bytes)| folder.with(name, bytes));
    let others = ["missing.npy", "missing:f32:2", ".", "raw:f32:3", "raw:f32:1", "raw:float:2", "raw:f32:1,2"];
    let names = files.iter().map(|&(name, _)| name).chain(others);
    let mut messages: Vec<String> = names.map(|name| folder.message(folder.read::<f32>(name).unwrap_err())).collect();
    messages.push(folder.message(folder.read::<u16>("raw:f32:2").unwrap_err()));
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn another_format_is_named_with_the_way_out() {
    let cases: [(&str, &[u8], [&str; 2]); 8] = [
        ("a.npy", &npy("<V2", "()", &[0; 2]), ["bf16", ".safetensors"]),
        ("a.npy", &npy("|V2", "()", &[0; 2]), ["bf16", "float32"]),
        ("a.tif", b"II*\0\x08\0\0\0\x0e", ["TIFF", "convert it"]),
        ("a.png", b"MM\0*\0\0\0\x08\0", ["TIFF", "convert it"]),
        ("a.gif", b"GIF89a\x01\0\x01\0", ["GIF", "convert it"]),
        ("a.jpg", b"RIFF\x20\0\0\0WEBP", ["WebP", "convert it"]),
        ("a.nc", b"CDF\x01\0\0\0\0\0", ["NetCDF", "saved as .npy"]),
        ("a.npy.gz", b"\x1f\x8b\x08", ["gzip", "gunzip"]),
    ];
    for (name, bytes, parts) in cases {
        let message = refusal(name, bytes);
        assert!(parts.iter().all(|part| message.contains(part)), "{message}");
    }
}

#[test]
fn a_file_that_is_cut_off_anywhere_is_refused() {
    let whole = npy("<f2", "(2, 3)", &[0; 12]);
    for length in 0..=whole.len() {
        assert_eq!(Folder::new().with("a.npy", &whole[..length]).read::<f32>("a.npy").is_ok(), length == whole.len());
    }
}

#[test]
fn a_file_that_shrinks_after_opening_is_refused() {
    let whole = npy("<f4", "(3,)", &[0; 12]);
    let folder = Folder::new().with("a", &whole);
    let source = purlin_io::Source::open(folder.path("a")).unwrap();
    let message = folder.with("a", &whole[..whole.len() - 1]).message(source.read::<f32>().unwrap_err());
    assert_eq!(message, "a: found 11 bytes of values, but expected 12 for 3 of f32");
}

#[test]
#[cfg(target_os = "linux")]
fn an_array_beyond_the_memory_is_refused_before_it_is_allocated() {
    let folder = Folder::new().with("sparse.npy", &npy("|u1", "(1000000, 1000000)", &[]));
    let file = std::fs::File::options().append(true).open(folder.path("sparse.npy")).unwrap();
    file.set_len(1 << 40).unwrap();
    let message = folder.message(folder.read::<f64>("sparse.npy").unwrap_err());
    assert!(
        message.starts_with("sparse.npy: found 1000000x1000000 as f64, which takes 8000000000000 bytes"),
        "{message}"
    );
}
