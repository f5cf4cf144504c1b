//! The README's session does what it shows, and every command explains itself.

mod support;

use support::{GCC, Scratch};

fn main() {
    support::run_trials(vec![
        GCC.trial("the_readme_session", ["gcc"], |dir, _| the_readme_session(dir)),
        support::trial("the_readme_links_to_every_page", ["sh"], |_| the_readme_links_to_every_page()),
        support::trial(
            "every_command_has_an_example_and_a_man_page",
            ["sh"],
            every_command_has_an_example_and_a_man_page,
        ),
    ])
}

fn readme() -> String {
    std::fs::read_to_string(support::repository().join("README.md")).unwrap()
}

fn block(language: &str) -> String {
    readme().split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap().to_owned()
}

/// Addresses and instructions depend on the compiler's version, so rows are compared by mark, function and source.
fn essence(output: &str) -> Vec<String> {
    let mut rows = Vec::new();
    for line in output.lines() {
        rows.push(match line.split_whitespace().collect::<Vec<_>>()[..] {
            [address, mark, function, .., source] if address.starts_with("0x") => format!("{mark} {function} {source}"),
            ref words => words.join(" "),
        });
    }
    rows.sort();
    rows
}

fn the_readme_session(dir: &Scratch) {
    dir.write("main.c", block("c"));
    let session = block("console");
    let steps: Vec<_> = session.split("$ ").skip(1).map(|step| step.split_once('\n').unwrap()).collect();
    assert_eq!(steps.len(), 3);
    for (command, shown) in steps {
        let done = dir.run(command);
        assert_eq!(essence(&(done.stdout + &done.stderr)), essence(shown), "{command}");
    }
    dir.run("./app");
}

fn the_readme_links_to_every_page() {
    let text = readme();
    let mut linked: Vec<_> =
        text.split("](docs/").skip(1).map(|link| link.split([')', '#']).next().unwrap().to_owned()).collect();
    let pages = support::repository().join("docs").read_dir().unwrap();
    let mut pages: Vec<_> = pages.map(|page| page.unwrap().file_name().into_string().unwrap()).collect();
    linked.sort();
    linked.dedup();
    pages.sort();
    assert_eq!(linked, pages);
}

fn every_command_has_an_example_and_a_man_page(dir: &Scratch) {
    let help = dir.run("ldmark --help").stdout;
    let completions = dir.run("ldmark completions bash").stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect();
    assert!(commands.contains(&"run") && commands.contains(&"disasm"), "{help}");
    dir.run("ldmark man --into pages");
    for command in commands {
        let help = dir.run(format!("ldmark {command} --help")).stdout;
        assert!(
            help.split_once("Example").is_some_and(|(_, example)| example.contains(&format!("ldmark {command}"))),
            "{help}"
        );
        assert!(dir.exists(format!("pages/ldmark-{command}.1")) && completions.contains(command), "{command}");
    }
}
