//! `sacctmgr load`.

use muster_frontend::accounts::book::Book;
use muster_frontend::accounts::dump::Dump;
use muster_slurm::keys::{Assignment, abbreviates};
use muster_slurm::{Failure, Result};

use crate::{files, output};

/// The value of `File=`, and the words that are not that.
pub fn split_words(words: &[String]) -> (Option<String>, Vec<&String>) {
    let file = |word: &String| Assignment::parse(word).filter(|given| abbreviates(&given.key, "File", 1));
    (words.iter().find_map(file).map(|given| given.value), words.iter().filter(|word| file(word).is_none()).collect())
}

pub fn run(book: &mut Book, words: &[String]) -> Result<bool> {
    let path = match split_words(words) {
        (Some(path), rest) if rest.is_empty() => path,
        (None, rest) if rest.len() == 1 => rest[0].clone(),
        _ => return Err(Failure::new("load takes one file, and only ever adds to what there is")),
    };
    add_text(book, &path, &files::read_exact_text(&path)?)?;
    Ok(true)
}

/// What Muster lacks is left out, with a warning.
pub fn add_text(book: &mut Book, path: &str, text: &str) -> Result {
    Dump::parse(path, text)?.add_to(book)?.into_iter().for_each(output::warn);
    Ok(())
}
