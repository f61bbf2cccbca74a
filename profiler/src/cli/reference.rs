//! `docs/commands.md` is made from the grammar, and checked against it.

use clap::{Arg, Command};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md");
const HEAD: &str = "# Commands

`profiler COMMAND --help` says the same. Commands exit with 0, with 1 for an error, and with 2 for a wrong command line.
`record` passes on [its command's status](recording.md#targets), and `diff --fail-above` can exit with 3.
";

fn row(argument: &Arg) -> String {
    let short = argument.get_short().map_or_default(|short| format!("-{short}, "));
    let choices = argument.get_possible_values();
    let choices =
        choices.iter().filter(|choice| !choice.is_hide_set() && !argument.is_hide_possible_values_set());
    let choices = Vec::from_iter(choices.map(|choice| format!("`{}`", choice.get_name())));
    let choices = if choices.is_empty() { String::new() } else { format!(". One of {}", choices.join(", ")) };
    let help = argument.get_help().map_or_default(ToString::to_string);
    format!("| `{short}{argument}` | {}{choices} |\n", help.replace('|', "\\|"))
}

/// An argument that an earlier command has too is only named.
fn section(command: &Command, told: &mut Vec<(String, String)>) -> String {
    let (name, about) = (command.get_name(), command.get_about().map_or_default(ToString::to_string));
    let (mut rows, mut shared) = (String::new(), Vec::<(String, String)>::new());
    for argument in
        command.get_arguments().filter(|argument| !argument.is_hide_set() && argument.get_id() != "help")
    {
        let row = row(argument);
        match told.iter().find(|(other, _)| *other == row).zip(argument.get_long()) {
            Some(((_, owner), long)) => shared.push((owner.clone(), format!("`--{long}`"))),
            None => {
                rows += &row;
                told.push((row, name.to_owned()));
            }
        }
    }
    shared.sort_by(|a, b| a.0.cmp(&b.0));
    let shared = shared.chunk_by(|a, b| a.0 == b.0).map(|alike| {
        let options = Vec::from_iter(alike.iter().map(|(_, option)| &**option));
        format!("\nAs for [`{0}`](#{0}): {1}.\n", alike[0].0, options.join(", "))
    });
    let heading = if rows.is_empty() { "" } else { "\n| Argument | Meaning |\n| --- | --- |\n" };
    let stop = if about.ends_with('?') { "" } else { "." };
    format!("\n## {name}\n\n{about}{stop}\n{heading}{rows}{}", String::from_iter(shared))
}

#[test]
fn the_page_of_commands_is_current() {
    let (mut grammar, mut told) = (super::grammar().disable_help_subcommand(true), Vec::new());
    grammar.build();
    let commands = grammar.get_subcommands().filter(|command| !command.is_hide_set());
    let page = HEAD.to_owned() + &String::from_iter(commands.map(|command| section(command, &mut told)));
    crate::model::reference::assert_is_current(PAGE, &page);
}
