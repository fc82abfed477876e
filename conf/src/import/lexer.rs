//! Slurm's `Key=Value` lines, with comments, quotes, continuations and `Include`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{Draft, Setting};
use crate::{Error, source};

const MAX_FILES: usize = 4096;
const MAX_DEPTH: usize = 16;

/// The settings of one line. There is at least one.
pub(super) struct Line(pub Vec<Setting>);

impl Line {
    pub(super) fn starts_with(&self, key: &str) -> bool {
        self.0[0].key.eq_ignore_ascii_case(key)
    }
}

pub(super) fn read(path: &Path, draft: &mut Draft) -> Result<Vec<Line>, Error> {
    let mut reader = Reader { top: path, draft, lines: Vec::new(), cluster: String::new(), files: 0 };
    reader.file(path, 0)?;
    Ok(reader.lines)
}

struct Reader<'a> {
    top: &'a Path,
    draft: &'a mut Draft,
    lines: Vec<Line>,
    /// What `%c` stands for.
    cluster: String,
    files: usize,
}

impl Reader<'_> {
    fn file(&mut self, path: &Path, depth: usize) -> Result<(), Error> {
        let origin: Rc<str> = path.display().to_string().into();
        let text = source::read(path).map_err(|why| Error::in_file(&origin, why))?;
        let (text, oddity) = source::clean(&text, &origin)?;
        self.draft.notes.extend(oddity.map(|note| (origin.clone(), 0, note)));
        self.files += 1;
        for (number, line) in logical_lines(&text) {
            let fail = |message: String| Error::at_line(&origin, number, message);
            if let Some(cause) = source::typographic(&line.split('"').step_by(2).collect::<String>()) {
                return Err(fail(format!("this line has {cause}")));
            }
            match line.split_once(char::is_whitespace).filter(|(word, _)| word.eq_ignore_ascii_case("include")) {
                Some(_) if depth >= MAX_DEPTH || self.files >= MAX_FILES => {
                    return Err(fail("there are too many Include lines; does a file include itself?".into()));
                }
                Some((_, name)) => {
                    for included in self.resolve(name.trim().trim_matches('"'), path).map_err(fail)? {
                        self.file(&included, depth + 1)?;
                    }
                }
                None => {
                    let setting = |(key, value)| Setting { key, value, origin: origin.clone(), line: number };
                    let line = Line(pairs(&line).map_err(fail)?.into_iter().map(setting).collect());
                    if line.starts_with("clustername") {
                        self.cluster = line.0[0].value.to_lowercase();
                    }
                    self.lines.push(line);
                }
            }
        }
        Ok(())
    }

    /// A copy of the configuration may have been taken away from /etc, so a file is also sought beside it.
    fn resolve(&self, name: &str, including: &Path) -> Result<Vec<PathBuf>, String> {
        let name = PathBuf::from(name.replace("%c", &self.cluster));
        let near = self.top.with_file_name("");
        let base = name.file_name().unwrap_or_default();
        let candidates = [near.join(&name), including.with_file_name("").join(&name), near.join(base)];
        if let Some((start, end)) = base.to_str().and_then(|base| base.split_once('*')) {
            let folder = candidates[0].with_file_name(".");
            let entries = folder.read_dir().map_err(|error| format!("cannot list {}: {error}", folder.display()))?;
            let matches = |name: &str| name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end));
            let mut paths: Vec<_> = entries
                .flatten()
                .filter(|entry| entry.file_name().to_str().is_some_and(matches))
                .map(|entry| entry.path())
                .collect();
            paths.sort();
            return Ok(paths);
        }
        let found = candidates.into_iter().find(|path| path.is_file());
        found
            .map(|path| vec![path])
            .ok_or_else(|| format!("Include: there is no file {}; copy it here, or remove the line", name.display()))
    }
}

/// The lines without comments and blank ones, joined at backslashes, each with the number of its first line.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut continued = false;
    for (index, raw) in text.lines().enumerate() {
        let comment =
            raw.match_indices('#').find(|(at, _)| !raw[..*at].ends_with('\\')).map_or(raw.len(), |(at, _)| at);
        let code = raw[..comment].trim_ascii_end().replace("\\#", "#");
        let piece = code.strip_suffix('\\').unwrap_or(&code);
        match lines.last_mut().filter(|_| continued) {
            Some((_, line)) => line.push_str(piece),
            None => lines.push((index + 1, piece.trim_ascii_start().into())),
        }
        continued = piece.len() < code.len();
    }
    lines.retain(|(_, line)| !line.trim_ascii().is_empty());
    lines
}

fn pairs(line: &str) -> Result<Vec<(String, String)>, String> {
    let word_end = |text: &str| text.find(|c: char| c.is_ascii_whitespace()).unwrap_or(text.len());
    let mut pairs = Vec::new();
    let mut rest = line.trim_ascii();
    while !rest.is_empty() {
        let split = rest.split_once('=').map(|(key, after)| (key.trim_ascii_end(), after));
        let Some((key, after)) = split.filter(|(key, _)| !key.is_empty() && word_end(key) == key.len()) else {
            let word: String = rest[..word_end(rest)].chars().take(60).collect();
            return Err(format!("{word:?} is not Key=Value; put a value with spaces in \"quotes\""));
        };
        rest = after.trim_ascii_start();
        let mut value = String::new();
        if let Some(quoted) = rest.strip_prefix('"') {
            let (inside, after) = quoted.split_once('"').ok_or_else(|| format!("{key}: the quote is not closed"))?;
            (value, rest) = (inside.into(), after.trim_ascii_start());
        } else if pairs.is_empty() || rest.len() == after.len() || !rest[..word_end(rest)].contains('=') {
            // A list may go on after a space: `Nodes=a, b`.
            loop {
                let (word, after) = rest.split_at(word_end(rest));
                value += word;
                rest = after.trim_ascii_start();
                if rest.is_empty()
                    || !value.ends_with(',')
                    || (!pairs.is_empty() && rest[..word_end(rest)].contains('='))
                {
                    break;
                }
            }
        }
        pairs.push((key.into(), value));
    }
    Ok(pairs)
}
