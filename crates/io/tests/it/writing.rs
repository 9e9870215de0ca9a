use std::{fs, io};

use purlin_core::{DType, Element, bf16, f16};
use purlin_io::Target;
use purlin_io::internal::Destination;

use crate::Folder;

#[test]
fn arrays_come_back_as_they_were_written() {
    fn check<T: Element>(shape: &[usize], values: &[T]) {
        let folder = Folder::new();
        for name in ["a.NPY", "a.Npz", "a.safetensors"] {
            Target::new(folder.path(name)).unwrap().write(shape, values).unwrap();
            assert_eq!(folder.read(name).unwrap(), (shape.to_vec(), values.to_vec()));
        }
    }
    check(&[], &[0.1f64]);
    check(&[2], &[f16::MAX, f16::MIN_POSITIVE_SUBNORMAL]);
    check(&[1, 3, 1], &[1u16, 2, 65535]);
    check::<f32>(&[4, 0], &[]);
}

#[test]
fn bf16_is_widened_only_where_the_format_lacks_it() {
    let folder = Folder::new();
    for name in ["a.npy", "a.bin"] {
        Target::new(folder.path(name)).unwrap().write(&[1], &[bf16::from_f32(-3.5)]).unwrap();
    }
    assert!(fs::read(folder.path("a.npy")).unwrap().ends_with(&(-3.5f32).to_le_bytes()));
    assert_eq!(fs::read(folder.path("a.bin")).unwrap(), [0x60, 0xc0]);
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let folder = Folder::new().with("a.npy", b"old");
    let full_disk = |writer: &mut dyn io::Write| writer.write_all(b"new").and(Err(io::Error::other("disk full")));
    let error = Destination::new(&folder.path("a.npy")).unwrap().write(full_disk).unwrap_err();
    assert_eq!(folder.message(error), "cannot write a.npy: disk full");
    assert_eq!(fs::read(folder.path("a.npy")).unwrap(), b"old");
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 1);
}

#[test]
#[cfg(unix)]
fn links_and_permissions_survive() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = Folder::new().with("private.bin", b"old").with("plain", b"");
    fs::set_permissions(folder.path("private.bin"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("private.bin", folder.path("link.bin")).unwrap();
    for name in ["link.bin", "new.bin"] {
        Target::new(folder.path(name)).unwrap().write(&[3], b"new").unwrap();
    }
    let mode = |name| fs::metadata(folder.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(fs::read(folder.path("private.bin")).unwrap(), b"new");
    assert_eq!((mode("private.bin"), mode("new.bin")), (0o640, mode("plain")));
}

#[test]
#[cfg(unix)]
fn a_link_to_no_file_yet_creates_it() {
    use std::os::unix::fs::symlink;
    let folder = Folder::new();
    fs::create_dir(folder.path("inner")).unwrap();
    let links = [("inner/next", "a.bin"), ("../new", "inner/next"), ("circle.bin", "circle.bin"), ("no/a", "lost.bin")];
    links.into_iter().for_each(|(target, link)| symlink(target, folder.path(link)).unwrap());
    Target::new(folder.path("a.bin")).unwrap().write(&[3], b"new").unwrap();
    assert_eq!(fs::read(folder.path("new")).unwrap(), b"new");
    assert!(Target::new(folder.path("circle.bin")).is_err() && Target::new(folder.path("lost.bin")).is_err());
    assert!(links.iter().all(|(_, link)| folder.path(link).is_symlink()));
}

#[test]
#[cfg(unix)]
fn the_temporary_file_is_no_more_open_than_the_output() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
    let folder = Folder::new().with("a", b"old");
    fs::set_permissions(folder.path("a"), fs::Permissions::from_mode(0o600)).unwrap();
    // Only root can, and must then leave the file with its owner.
    _ = chown(folder.path("a"), Some(1), Some(1));
    let access = || {
        let files = fs::read_dir(folder.path("")).unwrap().map(|file| file.unwrap().metadata().unwrap());
        files.map(|file| (file.mode(), file.uid(), file.gid())).collect::<Vec<_>>()
    };
    let (before, mut during) = (access(), Vec::new());
    let look = |writer: &mut dyn io::Write| {
        during = access();
        writer.write_all(b"new")
    };
    Destination::new(&folder.path("a")).unwrap().write(look).unwrap();
    assert_eq!((during, access()), (before.repeat(2), before));
}

#[test]
#[cfg(unix)]
fn bad_targets_are_refused_before_any_work() {
    use std::os::unix::fs::PermissionsExt;
    let folder = Folder::new().with("kept.npy", b"old");
    fs::set_permissions(folder.path("kept.npy"), fs::Permissions::from_mode(0o444)).unwrap();
    fs::create_dir(folder.path("folder.npy")).unwrap();
    let refusal = |name| folder.message(Target::new(folder.path(name)).unwrap_err());
    insta::assert_snapshot!(["a", "a.jpg", "missing/a.npy", "folder.npy", "kept.npy"].map(refusal).join("\n"), @r"
    a: found no extension, but expected .npy, .npz, .safetensors, .raw, .bin, .csv, .txt or .png
    a.jpg: found the extension .jpg, but expected .npy, .npz, .safetensors, .raw, .bin, .csv, .txt or .png
    cannot write missing/a.npy: No such file or directory (os error 2)
    cannot write folder.npy: is a directory
    cannot write kept.npy: the file is read-only
    ");
}

#[test]
fn tables_and_pictures_refuse_what_they_cannot_hold() {
    let folder = Folder::new();
    let cases: [(&str, &[usize], DType); 5] = [
        ("a.csv", &[2, 3, 4], DType::F32),
        ("a.png", &[2, 3, 4], DType::F32),
        ("a.png", &[2, 1, 3, 4], DType::F32),
        ("a.png", &[0, 4], DType::F32),
        ("a.png", &[3, 4], DType::U16),
    ];
    let refusal =
        |(name, shape, dtype)| folder.message(Target::new(folder.path(name)).unwrap().check(shape, dtype).unwrap_err());
    insta::assert_snapshot!(cases.map(refusal).join("\n"));
}
