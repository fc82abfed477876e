//! Which card each of the GPUs that a group declares is.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use muster_conf::{Gres, Group};
use muster_model::hostlist;
use serde::{Deserialize, Serialize};

use super::card::{Card, Vendor};

/// Words that make another model of the word before them: an RTX 3080 Ti is no RTX 3080.
const MODEL_SUFFIXES: [&str; 4] = ["ti", "super", "xt", "xtx"];

#[derive(Debug, Clone, PartialEq)]
pub struct Declared {
    pub group: Group,
    /// The group's figures count, whatever the node really has.
    pub believed: bool,
    /// Other nodes share this host.
    pub trial: bool,
}

impl Declared {
    pub fn gpus(&self) -> impl Iterator<Item = &Gres> {
        self.group.gres.iter().filter(|gres| gres.name == "gpu")
    }
}

/// Running jobs have copies in the spool, so a field may be added, and none renamed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpus {
    /// Offered or not, with each vendor's in its runtime's order.
    pub cards: Vec<Card>,
    /// For each of the controller's GPU numbers, a position in `cards`. `None` is a declared GPU that is missing.
    pub offered: Vec<Option<usize>>,
}

impl Gpus {
    pub fn new(detected: &[Card], declared: &Declared) -> Self {
        let mut gpus = Self { cards: detected.into(), offered: Vec::new() };
        let wanted: Vec<&Gres> = declared.gpus().collect();
        if wanted.is_empty() {
            // A trial's nodes would each offer the host's GPUs as their own.
            if declared.trial {
                gpus.cards.clear();
            }
            gpus.offered = (0..gpus.cards.len()).filter(|&card| gpus.cards[card].is_for_jobs()).map(Some).collect();
            return gpus;
        }
        gpus.add_undetected_files(&wanted, declared.believed);

        // The narrowest choose first, so that "a100" does not take the card that "a100_80gb" needs.
        let mut turns: Vec<usize> = (0..wanted.len()).collect();
        turns.sort_by_key(|&turn| {
            let gres = wanted[turn];
            (gres.files.is_empty(), gres.kind.is_none(), gpus.candidates(gres).len())
        });
        let mut taken = vec![false; gpus.cards.len()];
        let mut chosen = vec![Vec::new(); wanted.len()];
        for turn in turns {
            let gres = wanted[turn];
            let free = gpus.candidates(gres).into_iter().filter(|&card| !taken[card]);
            chosen[turn] = free.take(gres.count as usize).collect();
            if gres.files.is_empty() {
                chosen[turn].sort_unstable();
            }
            for &card in &chosen[turn] {
                taken[card] = true;
            }
        }
        for (gres, cards) in wanted.into_iter().zip(chosen) {
            for nth in 0..gres.count as usize {
                let mut card = cards.get(nth).copied();
                if card.is_none() && declared.believed {
                    card = Some(gpus.spare_or_imagined(&mut taken));
                }
                gpus.offered.push(card);
            }
        }
        gpus
    }

    pub fn offered_cards(&self) -> impl Iterator<Item = &Card> {
        self.offered.iter().flatten().map(|&card| &self.cards[card])
    }

    /// Of the cards that are offered. The instances of one card have one fault.
    pub fn faults(&self) -> Option<String> {
        let named = |card: &Card| {
            let place = card.file.as_ref().or(card.bus.as_ref()).unwrap_or(&card.kind);
            Some(format!("GPU {place} has {}", card.fault.as_ref()?))
        };
        let faults: BTreeSet<String> = self.offered_cards().filter_map(named).collect();
        (!faults.is_empty()).then(|| Vec::from_iter(faults).join("; "))
    }

    pub fn card(&self, number: u32) -> Option<usize> {
        *self.offered.get(number as usize)?
    }

    /// The first thing that is declared and is not there.
    pub fn shortfall(&self, declared: &Declared) -> Option<String> {
        let mut offered = self.offered.iter();
        for gres in declared.gpus() {
            let found = offered.by_ref().take(gres.count as usize).flatten().count();
            if found == gres.count as usize {
                continue;
            }
            let kind = gres.kind.as_ref().map_or(String::new(), |kind| format!(" of type {kind}"));
            let place = if gres.files.is_empty() { "" } else { " in the files named" };
            let mut text = format!("Low GPUs: it has {found}{kind}{place}, and {} are declared", gres.count);
            let cards: Vec<String> = self.cards.iter().filter(|card| !card.kind.is_empty()).map(describe).collect();
            if !cards.is_empty() {
                text += &format!("; its cards are {}", cards.join(", "));
            }
            return Some(text);
        }
        None
    }

    /// Devices that no driver here lists are taken on the administrator's word, in the order of their names.
    fn add_undetected_files(&mut self, wanted: &[&Gres], believed: bool) {
        let has = |vendor| self.cards.iter().any(|card| card.vendor == Some(vendor));
        let mut files = Vec::new();
        for file in wanted.iter().flat_map(|gres| &gres.files) {
            let name = file.to_string_lossy().into_owned();
            // A file outlasts its card, and the driver knows better.
            let is_stale = name.starts_with("/dev/nvidia") && has(Vendor::Nvidia)
                || name.starts_with("/dev/dri/renderD") && has(Vendor::Amd);
            if self.with_file(file).is_none() && (believed || file.exists() && !is_stale) {
                files.push(name);
            }
        }
        // CUDA counts the undeclared cards too, and without NVML only their files show them.
        if !has(Vendor::Nvidia) && files.iter().any(|file| is_nvidia_card(file)) {
            let devices = fs::read_dir("/dev").into_iter().flatten().flatten();
            let devices = devices.map(|device| device.path().to_string_lossy().into_owned());
            files.extend(devices.filter(|file| is_nvidia_card(file)));
        }
        files.sort_by(|a, b| hostlist::natural_cmp(a, b));
        files.dedup();
        for file in files {
            let vendor = file.starts_with("/dev/nvidia").then_some(Vendor::Nvidia);
            self.cards.push(Card { vendor, file: Some(file), ..Card::default() });
        }
    }

    fn with_file(&self, file: &Path) -> Option<usize> {
        let target = file.canonicalize().unwrap_or_else(|_| file.into());
        // A MIG instance is named by the file of its compute instance, since it shares the others.
        let own_file = |card: &'_ Card| {
            card.instance.as_ref().map_or(card.file.clone(), |instance| instance.files.last().cloned())
        };
        self.cards
            .iter()
            .position(|card| own_file(card).is_some_and(|own| Path::new(&own) == file || Path::new(&own) == target))
    }

    /// The cards that could be this declaration's, best first.
    fn candidates(&self, gres: &Gres) -> Vec<usize> {
        let is_typed = |card: &Card| gres.kind.as_ref().is_some_and(|kind| is_of_type(card, kind));
        if !gres.files.is_empty() {
            // Beside files a type may be any label, but not the name of another of the node's cards.
            let is_label = !self.cards.iter().any(is_typed);
            let mut cards = Vec::new();
            for card in gres.files.iter().filter_map(|file| self.with_file(file)) {
                let fits = is_label || self.cards[card].kind.is_empty() || is_typed(&self.cards[card]);
                if fits && !cards.contains(&card) {
                    cards.push(card);
                }
            }
            return cards;
        }
        let fits = |card: &Card| if gres.kind.is_some() { is_typed(card) } else { card.is_for_jobs() };
        let mut cards: Vec<usize> = (0..self.cards.len()).filter(|&card| fits(&self.cards[card])).collect();
        // A card for the display is the small one, or the odd one.
        cards.sort_by_cached_key(|&card| {
            let card = &self.cards[card];
            Reverse((card.memory, self.cards.iter().filter(|other| other.kind == card.kind).count()))
        });
        cards
    }

    fn spare_or_imagined(&mut self, taken: &mut [bool]) -> usize {
        if let Some(card) = (0..taken.len()).find(|&card| !taken[card] && self.cards[card].is_for_jobs()) {
            taken[card] = true;
            return card;
        }
        self.cards.push(Card::default());
        self.cards.len() - 1
    }
}

fn is_nvidia_card(file: &str) -> bool {
    file.strip_prefix("/dev/nvidia").is_some_and(|minor| minor.parse::<u8>().is_ok())
}

fn describe(card: &Card) -> String {
    match &card.file {
        Some(file) => format!("{} ({file})", card.kind),
        None => card.kind.clone(),
    }
}

/// A MIG instance is meant only by a type that has its profile, so that `a100` gets whole cards.
fn is_of_type(card: &Card, kind: &str) -> bool {
    let has_profile = card.instance.as_ref().is_none_or(|instance| names_card(&instance.profile, kind));
    has_profile && !card.awaits_instances && names_card(kind, &card.kind)
}

/// Whether each word of the type is a whole word of the card's name, or several of them run together.
fn names_card(kind: &str, name: &str) -> bool {
    let name = words(name);
    let is_in_name = |word: &String| {
        (0..name.len()).any(|first| (first..name.len()).any(|last| name[first..=last].concat() == *word))
    };
    let kind = words(kind);
    !kind.is_empty() && kind.iter().all(is_in_name)
}

fn words(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for word in text.to_ascii_lowercase().split(|c: char| !c.is_ascii_alphanumeric()) {
        match words.last_mut() {
            Some(model) if MODEL_SUFFIXES.contains(&word) => model.push_str(word),
            _ if word.is_empty() => {}
            _ => words.push(word.into()),
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    /// NVIDIA's cards of these names, whose files are numbered in order.
    fn cards(names: &[&str]) -> Vec<Card> {
        let card = |(minor, name): (usize, &&str)| Card {
            vendor: Some(Vendor::Nvidia),
            kind: name.to_string(),
            file: Some(format!("/dev/nvidia{minor}")),
            ..Card::default()
        };
        names.iter().enumerate().map(card).collect()
    }

    fn declared(gres: &[(&str, u64, &[&str])]) -> Declared {
        let gres = gres.iter().map(|&(kind, count, files)| Gres {
            name: "gpu".into(),
            kind: Some(kind.to_string()).filter(|kind| !kind.is_empty()),
            count,
            files: files.iter().map(Into::into).collect(),
            ..Gres::default()
        });
        Declared { group: Group { gres: gres.collect(), ..Group::default() }, believed: false, trial: false }
    }

    fn offered(cards: &[Card], gres: &[(&str, u64, &[&str])]) -> Vec<Option<usize>> {
        Gpus::new(cards, &declared(gres)).offered
    }

    #[test]
    fn a_type_is_whole_words_of_the_cards_name() {
        for (kind, name, expected) in [
            ("A100", "nvidia_a100-sxm4-40gb", true),
            ("a100_40gb", "nvidia_a100-sxm4-40gb", true),
            ("nvidia_a100-sxm4-40gb", "nvidia_a100-sxm4-40gb", true),
            ("rtx2080ti", "nvidia_geforce_rtx_2080_ti", true),
            ("2080_ti", "nvidia_geforce_rtx_2080_ti", true),
            ("rtx2080", "nvidia_geforce_rtx_2080_ti", false),
            ("a10", "nvidia_a100-sxm4-40gb", false),
            ("a100_80gb", "nvidia_a100-sxm4-40gb", false),
            ("t4", "nvidia_t400", false),
            ("l40", "nvidia_l40s", false),
            ("-", "nvidia_l40s", false),
        ] {
            assert_eq!(names_card(kind, name), expected, "{kind} and {name}");
        }
    }

    #[test]
    fn a_missing_gpu_keeps_its_number_and_is_named() {
        let declared = declared(&[("t4", 2, &[]), ("a100", 1, &[])]);
        let gpus = Gpus::new(&cards(&["nvidia_a100", "tesla_t4"]), &declared);
        assert_eq!(gpus.offered, [Some(1), None, Some(0)]);
        assert_eq!(
            gpus.shortfall(&declared).unwrap(),
            "Low GPUs: it has 1 of type t4, and 2 are declared; its cards are nvidia_a100 (/dev/nvidia0), tesla_t4 (/dev/nvidia1)"
        );
    }

    #[test]
    fn a_wide_declaration_leaves_a_narrow_one_its_card() {
        let cards = cards(&["nvidia_a100_80gb_pcie", "nvidia_a100-pcie-40gb", "tesla_t4"]);
        assert_eq!(offered(&cards, &[("", 1, &[]), ("a100", 1, &[]), ("a100_80gb", 1, &[])]), [2, 1, 0].map(Some));
    }

    #[test]
    fn a_bare_count_passes_over_the_display_card() {
        let mut cards = cards(&["nvidia_t400", "nvidia_a100", "nvidia_a100"]);
        assert_eq!(offered(&cards, &[("", 2, &[])]), [1, 2].map(Some));
        cards[1].memory = 40960;
        assert_eq!(offered(&cards[..2], &[("", 1, &[])]), [Some(1)]);
    }

    #[test]
    fn files_take_any_label_but_the_name_of_another_card() {
        let cards = cards(&["tesla_t4", "nvidia_a100"]);
        assert_eq!(offered(&cards, &[("big", 1, &["/dev/nvidia1"])]), [Some(1)]);
        assert_eq!(offered(&cards, &[("a100", 1, &["/dev/nvidia0"])]), [None]);
        assert_eq!(offered(&cards, &[("", 2, &["/dev/nvidia1", "/dev/nvidia1"])]), [Some(1), None]);
    }

    #[test]
    fn an_integrated_gpu_is_offered_only_by_type_or_file() {
        let mut cards = cards(&["radeon_graphics", "radeon_rx_7900_xtx"]);
        cards[0].integrated = true;
        assert_eq!(offered(&cards, &[]), [Some(1)]);
        assert_eq!(offered(&cards, &[("", 2, &[])]), [Some(1), None]);
        assert_eq!(offered(&cards, &[("graphics", 1, &[])]), [Some(0)]);
        assert_eq!(offered(&cards, &[("", 1, &["/dev/nvidia0"])]), [Some(0)]);
    }

    #[test]
    fn a_copy_in_the_spool_stays_readable() {
        let text = r#"{"cards":[{"vendor":"amd","type":"mi210","file":"/dev/dri/renderD128","numa":1,"memory":8,
            "integrated":true}],"offered":[0,null]}"#;
        let file = Some("/dev/dri/renderD128".into());
        let card = Card {
            vendor: Some(Vendor::Amd),
            kind: "mi210".into(),
            file,
            numa: Some(1),
            memory: 8,
            integrated: true,
            ..Card::default()
        };
        assert_eq!(
            serde_json::from_str::<Gpus>(text).unwrap(),
            Gpus { cards: vec![card], offered: vec![Some(0), None] }
        );
    }
}
