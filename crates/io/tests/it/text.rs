use purlin_io::{Source, Target};

use crate::{Folder, refusal};

fn open(bytes: &[u8]) -> Source {
    let source = Source::open(Folder::new().with("a.CSV", bytes).path("a.CSV"));
    source.unwrap_or_else(|error| panic!("{}: {error}", bytes.escape_ascii()))
}

fn read(bytes: &[u8]) -> (Vec<usize>, Vec<f64>) {
    let source = open(bytes);
    (source.shape().to_vec(), source.read().unwrap().values)
}

#[test]
fn one_table_as_people_type_and_save_it() {
    let utf16: Vec<u8> = "\u{feff}1\t-0.5\t2\r\n0\t0.125\t-3\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms = [
        "1,-0.5,2\n0,0.125,-3",
        "  1  -.5\t2\r  0  1.25E-01 -3.\r\r",
        "# a filter\n+1, -1/2, 2, # the top\n\n0, 1/8, \u{2212}3,\n",
        "\u{feff}sep=;\r\n1;-0,5;2\r\n0;0,125;-3\r\n;;\r\n",
        "\"1\",\"-0,5\",\"2\"\n\"0\",\"0,125\",\"-3\"",
        "1 -0,5 2\n0 0,125 -3",
        "Filter 2,,,\n,,,\n,left,middle,right\n,1,-0.5,2\n,0,0.125,-3\n",
        "name\ta\tb\tc\ntop row\t1\t-0.5\t2\nbottom row\t0\t0.125\t-3",
        ",0,1,2\n0,1.0,-0.5,2.0\n1,0.0,0.125,-3.0\n",
        "\"\",\"V1\",\"V2\",\"V3\"\n\"1\",1,-0.5,2\n\"2\",0,0.125,-3\n",
        "1,-0.5,2,as measured\n0,0.125,-3,guessed",
        "| 1 | -0.5 | 2 |\n| 0 | 0.125 | -3 |",
        "1.0D+00 -5.0D-01 2.0d0\n0.0D+00 1.25D-01 -3.0D+00",
        ",a,b,c\n7,1,-0.5,2\n2,0,0.125,-3",
        "\ta\tb\tc\n2027-01-02\t1\t-0.5\t2\n0.5\t0\t0.125\t-3",
        ",,a,b,c\n1,x,1,-0.5,2\n1,y,0,0.125,-3",
        ",0,1,2\n5,1,-0.5,2\n9,0,0.125,-3",
        "0,1,2\n1.0,-0.5,2.0\n0.0,0.125,-3.0",
        "0;1;2\n1;-0,5;2\n0;0,125;-3",
        "\"V1\" \"V2\" \"V3\"\n\"top\" 1 -0.5 2\n\"bottom\" 0 0.125 -3",
        "Filter\n1 -0.5 2\n0 0.125 -3",
        "Filter,,\n,,\n1,-0.5,2\n0,0.125,-3",
        ",Filter,\n1,-0.5,2\n0,0.125,-3",
        "1\t-0.5\t2\n\n\t# the bottom\n0\t0.125\t-3",
        "[1 -0.5 2; 0 0.125 -3]",
        "[1, -1/2, 2;\n 0, 1/8, -3;\n];",
        "[1 -0.5 2\n 0 0.125 -3];",
        "[[1, -0.5, 2], [0, 0.125, -3]]",
        "[[ 1.    -0.5    2.   ]\n [ 0.     0.125 -3.   ]]",
    ];
    let latin1 = b"gauche;milieu;c\xf4t\xe9\n1;-0,5;2\n0;0,125;-3";
    for bytes in forms.map(str::as_bytes).into_iter().chain([&utf16[..], latin1]) {
        assert_eq!(read(bytes), (vec![2, 3], vec![1.0, -0.5, 2.0, 0.0, 0.125, -3.0]), "{}", bytes.escape_ascii());
    }
}

#[test]
fn one_row_or_column_has_one_axis_unless_both_are_asked_for() {
    let shapes = |bytes| [open(bytes).shape().to_vec(), open(bytes).with_rows_and_columns().shape().to_vec()];
    assert_eq!(shapes(b"1 2 3"), [vec![3], vec![1, 3]]);
    assert_eq!(shapes(b"[1; 2; 3]"), [vec![3], vec![3, 1]]);
    assert_eq!(shapes(b"bias\n1\n2\n3"), [vec![3], vec![3, 1]]);
    assert_eq!(shapes(b"[[[[1], [2]]]]"), [vec![1, 1, 2, 1], vec![1, 1, 2, 1]]);
}

#[test]
fn what_is_skipped_is_noted() {
    let expected = ["skipped the headings, which end on line 2", "skipped the first column, which labels the rows"];
    assert_eq!(open(b"\n,a,b\n0,5,6\n1,7,8").notes(), expected);
    assert!(open(b"# a,b\n5,1\n\n1,2").notes().is_empty());
    assert_eq!(open(b"0,1\n1.5,2").notes(), ["skipped the headings, which end on line 1"]);
    let margins =
        ["skipped the empty rows at its margins: 2, from line 1 on", "skipped the empty columns at its margins: 1"];
    assert_eq!(open(b",,\n,5,6\n,7,8\n,,").notes(), margins);
}

#[test]
fn column_numbers_among_integers_are_data() {
    let text = b"0,1,2\n10,20,30\n4.5,50,60";
    assert_eq!(read(text), (vec![3, 3], vec![0.0, 1.0, 2.0, 10.0, 20.0, 30.0, 4.5, 50.0, 60.0]));
    assert_eq!(open(text).notes(), ["line 1 is read as data; if it numbers the columns, put # before it"]);
    assert_eq!(read(b"a,b\n0,1\n1.5,2.5").1, [0.0, 1.0, 1.5, 2.5]);
}

#[test]
fn an_empty_row_among_the_numbers_is_refused() {
    for text in
        ["a\n1.0\n\"\"\n3.0", "\na\n\"\"\n3.0", "\n1.0,4.0\n,\n3.0,6.0", "a\tb\n1\t4\n\t\n3\t6", "x;1\ny;2\n ; \nz;3"]
    {
        let message = refusal("a.csv", text.as_bytes());
        assert!(message.starts_with("a.csv: found an empty row on line 3,"), "{message}");
    }
}

#[test]
fn a_heading_with_too_few_cells_is_refused() {
    let texts = [
        "Wert\n1,5\n2,25",
        ",Wert\n0,1,5\n1,2,25",
        "Ort,Wert\nA,1,5\nB,2,25",
        "a,b\n1,5,2,5\n2,25,3,75",
        "\"V1\" \"V2\"\n\"1\" 1.5 2.5\n\"2\" 3.5 4.5",
        "V1\tV2\n1\t1.5\t2.5\n2\t3.5\t4.5",
        "     a    b\n0  1.5  2.5\n1  3.5  4.5",
    ];
    for text in texts {
        let message = refusal("a.csv", text.as_bytes());
        assert!(message.starts_with("a.csv: found fewer cells in the heading on line 1"), "{message}");
    }
}

#[test]
fn a_long_column_takes_a_few_words_for_each_row() {
    const ROWS: usize = 1 << 17;
    let folder = Folder::new().with("a.csv", "7\n".repeat(ROWS).as_bytes());
    let used = allocation_counter::measure(|| assert_eq!(Source::open(folder.path("a.csv")).unwrap().shape(), [ROWS]));
    assert!(used.bytes_max < 56 * ROWS as u64, "{used:?}");
}

#[test]
fn doubtful_text_is_refused() {
    let texts = [
        "a,b\n",
        "1 2 3\n\n# short\n4 5\n",
        "1,,3\n4,5,6",
        "1,2\n3,four",
        "1x\n2\n3",
        "NA\n2\n3",
        "1 2 x",
        "#DIV/0!,#N/A\n1,2",
        "1,2\ntotal,3",
        "1,234\t5\n6\t7",
        "1.234;5,5\n6;7",
        "1.234,5;2\n3;4",
        "1/0 2",
        "[[1, 2], [3]]",
        "[[1, 2], 3]",
        "[1, 2]\n[3, 4]",
        "[1 2; 3]",
        "[[1; 2], [3; 4]]",
        "0\n0.5\n1.5",
        "Wert\n1,5\n2,25",
        "a\n1\n\"\"\n3",
        "１\n2",
        "[[1, 2]",
        "1\0\0\0",
        &"1 ".repeat(9 << 20),
    ];
    insta::assert_snapshot!(texts.map(|text| refusal("a.txt", text.as_bytes())).join("\n"));
}

#[test]
fn written_tables_have_the_shortest_exact_digits() {
    let (folder, values) = (Folder::new(), [0.1f32, -2.0, 1e-30, f32::INFINITY]);
    Target::new(folder.path("a.csv")).unwrap().write(&[1, 2, 2], &values).unwrap();
    assert_eq!(std::fs::read_to_string(folder.path("a.csv")).unwrap(), "0.1,-2.0\n1e-30,inf\n");
    assert_eq!(folder.read("a.csv").unwrap(), (vec![2, 2], values.to_vec()));
}
