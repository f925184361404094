//! `orch graph`.

use crate::support::Project;

const MODULE: &str = r#"
    variable "a" { default = null }
    variable "b" { default = null }
    output "id" { value = 1 }
    output "arn" { value = 2 }
"#;

fn project() -> Project {
    let yaml = r#"
        stacks:
          kms: {source: module, only: [dev]}
          zone: {source: module, only: [shared]}
          eu/db:
            source: module
            only: [dev]
            inputs: {a: "${{ output('kms.id') }}", b: "${{ output('kms.arn') }}"}
          end:
            source: module
            only: [dev]
            after: [kms]
            inputs: {a: "${{ output('eu/db.id') }}", b: "${{ output('zone.id', env='shared') }}"}
        envs: {dev: {}, shared: {}}
    "#;
    Project::new(yaml).file("module/main.tf", MODULE)
}

#[test]
fn text_dot_and_mermaid_name_the_outputs_on_each_edge() {
    let project = project();
    let lines = |args: &str| project.orch(args).ok().stdout.lines().map(String::from).collect::<Vec<_>>();
    let text = [
        "wave 1",
        "  kms",
        "  zone@shared",
        "wave 2",
        "  eu/db        ← kms (arn, id)",
        "wave 3",
        "  end          ← eu/db (id), kms, zone@shared (id)",
    ];
    assert_eq!(lines("graph"), text);
    assert_eq!(lines("graph eu/db"), ["wave 1", "  kms", "wave 2", "  eu/db  ← kms (arn, id)"]);

    let dot = lines("graph --format dot");
    assert!(dot.contains(&r#"  "kms" -> "eu/db" [label="arn, id"];"#.into()), "{dot:#?}");
    assert!(dot.contains(&r#"  "kms" -> "end" [style=dashed];"#.into()), "{dot:#?}");

    let mermaid = [
        "flowchart LR",
        r#"  s0("kms")"#,
        r#"  s1[("zone#64;shared")]"#,
        r#"  s2("eu/db")"#,
        r#"  s3("end")"#,
        r#"  s0 -->|"arn, id"| s2"#,
        r#"  s2 -->|"id"| s3"#,
        "  s0 -.-> s3",
        r#"  s1 -->|"id"| s3"#,
    ];
    assert_eq!(lines("graph --format mermaid"), mermaid);
    project.orch("graph --format png").exits(1).says("text, dot, mermaid, svg");
}

#[test]
fn in_the_picture_no_box_hides_another_or_an_edge() {
    // Each curve ends just left of a column, and a straight line goes on from there.
    let straight = regex::Regex::new(r"([\d.]+)H([\d.]+)").unwrap();
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let after = |stack: usize, random: &mut fastrand::Rng| {
            let upstreams: std::collections::BTreeSet<usize> =
                (0..stack.min(2)).map(|_| random.usize(..stack)).collect();
            upstreams.iter().map(|upstream| format!("s{upstream}")).collect::<Vec<_>>()
        };
        let afters: Vec<Vec<String>> = (0..40).map(|stack| after(stack, &mut random)).collect();
        let entry =
            |(stack, after): (usize, &Vec<String>)| format!("  s{stack}: {{source: module, after: {after:?}}}\n");
        let yaml = format!("stacks:\n{}", afters.iter().enumerate().map(entry).collect::<String>());
        let svg = Project::new(&yaml).file("module/main.tf", MODULE).orch("graph --format svg").ok().stdout;
        let picture = roxmltree::Document::parse(&svg).unwrap();

        let number = |node: roxmltree::Node, name: &str| node.attribute(name).unwrap().parse::<f64>().unwrap();
        let rectangles = picture.descendants().filter(|node| node.has_tag_name("rect") && node.has_attribute("x"));
        let boxes: Vec<[f64; 4]> =
            rectangles.map(|node| ["x", "y", "width", "height"].map(|name| number(node, name))).collect();
        let covering = |x: f64, y: f64| {
            boxes
                .iter()
                .filter(|[left, top, width, height]| {
                    (*left..=left + width).contains(&x) && (*top..=top + height).contains(&y)
                })
                .count()
        };
        assert_eq!(boxes.len(), 40);
        assert!(boxes.iter().all(|[x, y, _, height]| covering(*x, *y) == 1 && y + height < number(picture.root_element(), "height")));

        let edges: Vec<_> = picture.descendants().filter(|node| node.has_attribute("data-from")).collect();
        assert_eq!(edges.len(), afters.concat().len());
        for path in edges.iter().map(|edge| edge.attribute("d").unwrap()) {
            let ends =
                straight.captures_iter(path).map(|end| covering(end[2].parse().unwrap(), end[1].parse().unwrap()));
            assert_eq!(ends.sum::<usize>(), 0, "seed {seed}: {path}");
        }
    }
}
