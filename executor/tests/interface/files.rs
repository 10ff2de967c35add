//! Array files, whose bytes are written out here as NumPy and SciPy write them.

use std::io::{Cursor, Write};

use executor::files::{self, NpzWriter, write_npy};
use executor::{Array, Complex64, Device, Dtype, Plan, Replacement, f16};

use crate::reals;

fn load(bytes: impl AsRef<[u8]>, rank: usize) -> Result<Array, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    files::open(file.path(), "a", rank).and_then(|source| Ok(source.load()?.into_owned())).map_err(|e| e.to_string())
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

#[test]
fn npy_of_any_number_and_byte_order() {
    let mut cases: Vec<(&str, Vec<u8>, Complex64)> = vec![
        ("'|b1'", vec![7], 1.0.into()),
        ("'|i1'", vec![0xfe], (-2.0).into()),
        ("'|u1'", vec![0xfe], 254.0.into()),
        ("'>i2'", (-300_i16).to_be_bytes().into(), (-300.0).into()),
        ("'<u4'", u32::MAX.to_le_bytes().into(), 4294967295.0.into()),
        ("'>i8'", (-1_i64 << 40).to_be_bytes().into(), (-1099511627776.0).into()),
        ("'>f2'", vec![0x3e, 0], 1.5.into()),
        ("'>c8'", [1.5_f32.to_be_bytes(), (-2_f32).to_be_bytes()].concat(), Complex64::new(1.5, -2.0)),
    ];
    if cfg!(target_arch = "x86_64") {
        cases.push(("'<f16'", 0xdead_c000_c000_0000_0000_0000_u128.to_le_bytes().into(), (-3.0).into()));
    }
    for (descr, data, expected) in cases {
        assert_eq!(load(npy(descr, "False", "()", &data), 0).unwrap().get(0), expected, "{descr}");
    }
}

#[test]
fn npy_that_many_threads_read_arrives_whole_through_a_run() {
    let array = Array::new(&[5_000_001], &Vec::from_iter(0..5_000_001)).unwrap();
    let loaded = load(npy("'<i4'", "False", "(5000001,)", array.bytes()), 1).unwrap();
    let plan = Plan::parse(r#"Plan(inputs: { "x": (shape: [5000001], dtype: i32) }, carry: { "x": "-x" })"#);
    let mut run = plan.unwrap().supply("x", Box::new(loaded)).unwrap().prepare(&Device::auto(0)).unwrap();
    assert!(run.read_array("x").unwrap() == array);
}

#[test]
fn npy_in_fortran_order() {
    let array = load(npy("'|u1'", "True", "(2, 3, 2)", &Vec::from_iter(0..12)), 3).unwrap();
    assert_eq!(reals(&array), [0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11].map(f64::from));
}

#[test]
fn npy_headers_are_not_trusted() {
    let nested = format!("{}{}", "[".repeat(2000), "]".repeat(2000));
    for (bytes, says) in [
        (npy("'<f8'", "False", "(2,)", &[0; 15]), "cut short"),
        (npy("'<f8'", "False", "(4294967296, 4294967296)", &[]), "cut short"),
        (npy("'<f8'", "False", "(1,)", &[0; 9]), "more than one"),
        (npy("'<f8'", "False", "(-1,)", &[]), "negative"),
        (npy("'<U2'", "False", "()", &[0; 8]), "not a number"),
        (npy("'|O'", "False", "()", &[]), "not a number"),
        (npy(&nested, "False", "()", &[]), "records"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".into(), "limit"),
        (b"1,2\n3,4\n".into(), "not a NumPy"),
    ] {
        let message = load(bytes, 1).unwrap_err();
        assert!(message.contains(says), "{message}");
    }
}

#[test]
fn what_is_written_reads_back_and_damage_is_noticed() {
    let numbers = Array::new(&[2, 1], &[1, 0]).unwrap();
    for dtype in [Dtype::Bool, Dtype::I32, Dtype::F16, Dtype::F32, Dtype::F64, Dtype::Cf32, Dtype::Cf64] {
        let (array, mut bytes) = (numbers.convert(dtype).unwrap(), Vec::new());
        write_npy(&mut bytes, &array).unwrap();
        assert_eq!(load(bytes, 2).unwrap(), *array);
    }
    let (array, mut bytes) = (Array::new(&[500], &[f16::ONE; 500]).unwrap(), Vec::new());
    let mut npz = NpzWriter::new(Cursor::new(&mut bytes));
    npz.add("a", &array).and_then(|()| npz.add("b", &numbers)).and_then(|()| npz.finish()).unwrap();
    assert_eq!(load(&bytes, 1).unwrap(), array);
    assert!(load(&bytes[..bytes.len() - 30], 1).unwrap_err().contains("not a whole"));
    bytes[600] ^= 1;
    assert!(load(&bytes, 1).unwrap_err().contains("checksum"));
}

#[test]
fn matrix_market_in_each_format_and_symmetry() {
    for (text, expected) in [
        ("array real general\n% note\n2 2\n1\n2\n3\n4D0", [1, 3, 2, 4]),
        ("ARRAY Integer Symmetric\r\n\r\n2 2\r\n1\r\n2\r\n3\r\n", [1, 2, 2, 3]),
        ("array real skew-symmetric\n2 2\n5\n", [0, -5, 5, 0]),
        ("coordinate real general\n2 2 3\n1 2 1\n2\t1 7\n1 2 2\n", [0, 3, 7, 0]),
        ("coordinate pattern symmetric\n2 2 2\n1 1\n2 1\n", [1, 1, 1, 0]),
    ] {
        let array = load(format!("\u{feff}%%MatrixMarket matrix {text}"), 3).unwrap();
        assert_eq!(array, Array::new(&[1, 2, 2], &expected.map(f64::from)).unwrap(), "{text}");
    }
    let hermitian = load("%%MatrixMarket matrix coordinate complex hermitian\n2 2 1\n2 1 1 2\n", 2).unwrap();
    assert_eq!((hermitian.get(1), hermitian.get(2)), (Complex64::new(1.0, -2.0), Complex64::new(1.0, 2.0)));
    assert_eq!(
        load("%%MatrixMarket matrix array real general\n2 1\n1\n2\n", 1),
        Ok(Array::new(&[2], &[1., 2.]).unwrap())
    );
}

#[test]
fn matrix_market_mistakes_are_named() {
    for (text, says) in [
        ("array real general\n1 2\n1\n", "1 entries of 2"),
        ("array real general\n1 1\n1\n2\n", "line 4: there are more"),
        ("array real general\n1 1\n1,5\n", "line 3: expected a number"),
        ("array real symmetric\n1 2\n", "square"),
        ("coordinate real general\n2 2 1\n0 1 1\n", "counted from 1"),
        ("coordinate real symmetric\n2 2 2\n1 2 1\n2 1 1\n", "both sides"),
        ("coordinate real general\n99999999999 99999999999 0\n", "no room"),
    ] {
        let message = load(format!("%%MatrixMarket matrix {text}"), 2).unwrap_err();
        assert!(message.contains(says), "{message}");
    }
}

#[test]
fn a_write_that_fails_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let file = Replacement::new(folder.path().join("out")).unwrap();
    file.write(|writer| writer.write_all(b"old")).unwrap();
    assert!(file.write(|writer| writer.write_all(&[0; 99_999]).and(Err(std::io::Error::other("full")))).is_err());
    assert_eq!(std::fs::read(file.path()).unwrap(), b"old");
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}
