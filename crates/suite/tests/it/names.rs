//! Workload names, sets and lists.

use purlin_suite::{Fields, expand, workloads_in};

#[test]
fn sets_expand_in_order_and_without_repeats() {
    let headline = expand(["headline"]);
    assert_eq!((headline.len(), headline[0]), (14, "dense-layer:shape=200x20x32,out=20x32"));
    assert_eq!(expand(["x:a=1", "headline", "x:a=1", headline[3]])[1..], headline);
    assert_eq!(expand(["all"]), expand(["headline", "dense", "conv", "stencil", "program", "lssc"]));
}

#[test]
fn a_list_gives_the_first_word_of_each_line() {
    let list = "\u{feff}# a comment\r\n\r\n  a:m=1 peer 1.0\r\nb\tx\n #c\nd\r# e\rf";
    assert_eq!(workloads_in(list).collect::<Vec<_>>(), ["a:m=1", "b", "d", "f"]);
}

#[test]
fn the_benchmark_lists_hold_workloads_with_ranked_schedules() {
    let [h100, ..] = purlin_core::internal::cards();
    for list in ["conv-layers.txt", "conv-gradients.txt", "conv-forms.txt", "dense-layers.txt", "dense-random.txt"] {
        let text = std::fs::read_to_string(purlin_harness::fixtures_dir().join("bench").join(list)).unwrap();
        assert!(workloads_in(&text).count() >= 50);
        for name in workloads_in(&text) {
            let (_, workload) = purlin_suite::parse(name).expect(name);
            let choice = workload.choice(&h100).expect(name);
            let schedules = workload.schedules(&h100);
            // The planner passes over variants that it takes for hopeless.
            assert!(schedules.len() > 1 && schedules[0].to_string() == choice.to_string(), "{name}");
        }
    }
}

#[test]
fn bad_fields_are_named() {
    let read = |text: &str| {
        let mut fields = Fields::new(text)?;
        fields.required("shape")?.dims::<2>()?;
        fields.number_or("out", 1).and(fields.flag_or("bias", false))
    };
    let texts = [
        "",
        "shape",
        "shape=1x2,shape=1x2",
        "shape=1x",
        "shape=3",
        "shape=1x2,out=-1",
        "shape=1x99999999999999999999",
        "shape=1x2,bias=1",
    ];
    insta::assert_snapshot!(texts.map(|text| format!("{text:?}: {}", read(text).unwrap_err())).join("\n"));
}

#[test]
fn bad_convolutions_are_named() {
    let fields = [
        "shape=8x8,out=4,filter=3",
        "shape=1x4x8,out=4,filter=3x3",
        "shape=1x4x8x8x8,out=4,filter=3,pad=1x1",
        "shape=1x4x8,out=3,filter=3,groups=2,transposed=yes",
        "shape=1x4x8,out=4,filter=3,stride=2,output-pad=1",
        "shape=1x4x8,out=4,filter=3,stride=2,output-pad=2,transposed=yes",
        "shape=1x4x8,out=4,filter=3,pass=bias",
        "shape=1x4x8,out=4,filter=3,pass=input,activation=relu",
        "shape=1x4x8,out=4,filter=3,pass=weights,residual=before",
    ];
    let refusal = |fields| format!("{fields}: {}", purlin_suite::parse(&format!("conv:{fields}")).err().unwrap());
    insta::assert_snapshot!(fields.map(refusal).join("\n"));
}
