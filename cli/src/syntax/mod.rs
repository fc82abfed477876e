//! Command lines, read from a table of options with `getopt_long`'s rules: bundled letters, and any unique prefix of a
//! long name.

pub mod help;

use std::ffi::OsString;

use muster_slurm::option::{Effect, Opt};
use muster_slurm::{Failure, Result};

use crate::output;

/// An option, as it was given.
pub struct Found<T: 'static> {
    pub opt: &'static Opt<T>,
    pub value: String,
}

impl<T> Clone for Found<T> {
    fn clone(&self) -> Self {
        Self { opt: self.opt, value: self.value.clone() }
    }
}

/// A command's command line.
pub struct Syntax<T: 'static> {
    pub name: &'static str,
    pub summary: &'static str,
    /// What follows the options: `[SCRIPT [ARGUMENT...]]`.
    pub operands: &'static str,
    pub tables: &'static [&'static [Opt<T>]],
    /// The command's bit in [`Opt::scope`].
    pub scope: u8,
    /// For a command that runs a program: options end at the first operand, and a wrong one exits with 255.
    pub runs_program: bool,
    /// Of a shared table's variables, the name under which this command reads one, if it does.
    pub variable: fn(&'static str) -> Option<String>,
    /// Shown below the options.
    pub notes: fn() -> String,
}

impl<T> Syntax<T> {
    pub const fn new(
        name: &'static str,
        operands: &'static str,
        summary: &'static str,
        tables: &'static [&'static [Opt<T>]],
    ) -> Self {
        let variable = |name: &str| Some(name.into());
        Self { name, summary, operands, tables, scope: u8::MAX, runs_program: false, variable, notes: String::new }
    }

    pub fn options(&self) -> impl Iterator<Item = &'static Opt<T>> + use<T> {
        let scope = self.scope;
        self.tables.iter().copied().flatten().filter(move |opt| opt.scope & scope != 0)
    }

    pub fn variables_of(&self, opt: &Opt<T>) -> impl Iterator<Item = String> + use<T> {
        opt.variables.split_ascii_whitespace().filter_map(self.variable)
    }

    /// Applies the environment and then the command line, and returns the operands.
    pub fn parse(&self, target: &mut T, args: &[OsString]) -> Result<Vec<String>> {
        let (given, operands) = self.scan(args)?;
        for found in self.scan_environment().iter().chain(&given) {
            self.apply(target, found)?;
        }
        operands.iter().map(|operand| Ok(self.text_of(operand)?.into())).collect()
    }

    pub fn apply(&self, target: &mut T, Found { opt, value }: &Found<T>) -> Result {
        match opt.effect {
            Effect::Works(set) => return set(target, value),
            Effect::None => output::warn(opt.objection()),
            Effect::Refused => return Err(self.misuse(opt.objection())),
            Effect::Help | Effect::Usage | Effect::Version => {}
        }
        Ok(())
    }

    /// The options that the environment sets.
    pub fn scan_environment(&self) -> Vec<Found<T>> {
        let mut found = Vec::new();
        for opt in self.options() {
            for value in self.variables_of(opt).filter_map(|name| std::env::var(name).ok()) {
                let off = ["0", "no", "false", "off"].iter().any(|word| value.eq_ignore_ascii_case(word));
                let skipped = if opt.needs_value() { value.is_empty() } else { off && !opt.allows_value() };
                if !skipped {
                    found.push(Found { opt, value });
                }
            }
        }
        found
    }

    /// Separates options from operands. Help and the version are answered here, and end the command.
    pub fn scan(&self, args: &[OsString]) -> Result<(Vec<Found<T>>, Vec<OsString>)> {
        let mut found = Vec::new();
        let mut operands = Vec::new();
        let mut rest = args.iter();
        while let Some(arg) = rest.next() {
            if arg == "--" {
                break;
            }
            if !arg.as_encoded_bytes().starts_with(b"-") || arg == "-" {
                operands.push(arg.clone());
                if self.runs_program {
                    break;
                }
                continue;
            }
            let word = self.text_of(arg)?;
            match word.strip_prefix("--") {
                Some(long) => found.push(self.scan_long(long, &mut rest)?),
                None => self.scan_letters(&word[1..], &mut rest, &mut found)?,
            }
            if let Some(answer) = found.iter().rev().take(word.len()).find_map(|found| self.answer(found.opt)) {
                output::say(answer);
                return Err(Failure::silent(0));
            }
        }
        operands.extend(rest.cloned());
        self.check_environment()?;
        Ok((found, operands))
    }

    /// A variable that sets an option must be text, as an argument must.
    fn check_environment(&self) -> Result {
        for (name, _) in std::env::vars_os().filter(|(_, value)| value.to_str().is_none()) {
            if self.options().flat_map(|opt| self.variables_of(opt)).any(|variable| name == *variable) {
                return Err(self.misuse(format!("the variable {} is not UTF-8 text", name.display())));
            }
        }
        Ok(())
    }

    fn answer(&self, opt: &Opt<T>) -> Option<String> {
        match opt.effect {
            Effect::Help => Some(self.page().help()),
            Effect::Usage => Some(self.page().usage()),
            Effect::Version => Some(help::VERSION.into()),
            _ => None,
        }
    }

    fn scan_long(&self, word: &str, rest: &mut std::slice::Iter<'_, OsString>) -> Result<Found<T>> {
        let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        let opt = self.find_long(name, word)?;
        let value = match value {
            Some(_) if !opt.allows_value() => {
                return Err(self.misuse(format!("option '--{}' doesn't allow an argument", opt.name())));
            }
            None if opt.needs_value() => {
                let missing = || self.misuse(format!("option '--{}' requires an argument", opt.name()));
                self.text_of(rest.next().ok_or_else(missing)?)?
            }
            value => value.unwrap_or_default(),
        };
        Ok(Found { opt, value: value.into() })
    }

    fn find_long(&self, name: &str, word: &str) -> Result<&'static Opt<T>> {
        if let Some(opt) = self.options().find(|opt| opt.long_names().any(|long| long == name)) {
            return Ok(opt);
        }
        let mut matches: Vec<_> =
            self.options().filter(|opt| opt.long_names().any(|long| long.starts_with(name))).collect();
        if matches.iter().any(|opt| !opt.own) {
            matches.retain(|opt| !opt.own);
        }
        match matches[..] {
            [opt] => Ok(opt),
            [] => Err(self.misuse(format!("unrecognized option '--{word}'; {}", self.suggestion(name)))),
            _ => {
                let names: Vec<_> = matches.iter().map(|opt| format!("'--{}'", opt.name())).collect();
                Err(self.misuse(format!("option '--{word}' is ambiguous; possibilities: {}", names.join(" "))))
            }
        }
    }

    fn suggestion(&self, name: &str) -> String {
        let name: String = name.to_lowercase().chars().take(40).collect();
        let distances = self.options().map(|opt| (strsim::damerau_levenshtein(&name, opt.name()), opt.name()));
        match distances.min() {
            Some((..=2, nearest)) => format!("did you mean --{nearest}?"),
            _ => format!("see {} --help", self.name),
        }
    }

    fn scan_letters(
        &self,
        letters: &str,
        rest: &mut std::slice::Iter<'_, OsString>,
        found: &mut Vec<Found<T>>,
    ) -> Result {
        for (at, letter) in letters.char_indices() {
            let short = format!("-{letter}");
            let opt = self.options().find(|opt| opt.spellings().next() == Some(&short));
            let opt =
                opt.ok_or_else(|| self.misuse(format!("invalid option -- '{letter}'; see {} --help", self.name)))?;
            if !opt.allows_value() {
                found.push(Found { opt, value: String::new() });
                continue;
            }
            let mut value = &letters[at + letter.len_utf8()..];
            if value.is_empty() && opt.needs_value() {
                let missing = || self.misuse(format!("option requires an argument -- '{letter}'"));
                value = self.text_of(rest.next().ok_or_else(missing)?)?;
            }
            found.push(Found { opt, value: value.into() });
            break;
        }
        Ok(())
    }

    fn text_of<'a>(&self, arg: &'a OsString) -> Result<&'a str> {
        arg.to_str().ok_or_else(|| self.misuse(format!("the argument {arg:?} is not UTF-8 text")))
    }

    pub fn misuse(&self, message: String) -> Failure {
        Failure::new(message).with_status(if self.runs_program { 255 } else { 1 })
    }
}
