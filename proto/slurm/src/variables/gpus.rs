//! The variables that show a process its GPUs, and no others.

use muster_proto::pb::{GpuVendor, StepGpu};

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ROCM: &str = "ROCR_VISIBLE_DEVICES";

/// The positions of the cards that the job or step has.
pub fn granted(cards: &[StepGpu]) -> Vec<usize> {
    (0..cards.len()).filter(|&position| cards[position].granted).collect()
}

/// The device files that only the other cards have.
pub fn withheld_files(cards: &[StepGpu]) -> Vec<String> {
    let is_granted = |file: &&String| cards.iter().any(|card| card.granted && card.files.contains(file));
    cards.iter().flat_map(|card| &card.files).filter(|file| !is_granted(file)).cloned().collect()
}

/// The variables of a process that has the cards at the positions `own`. `filtered` says that it cannot open those that
/// are not granted. `None` is a variable that must not be set.
pub(super) fn variables(cards: &[StepGpu], own: &[usize], filtered: bool) -> Vec<(&'static str, Option<String>)> {
    // On a node that knows of no GPUs, the user's own setting is all there is to go by.
    if cards.is_empty() {
        return Vec::new();
    }
    let can_open = |card: &StepGpu| card.granted || !filtered || card.files.is_empty();
    // A runtime numbers those of its vendor's cards that it can open.
    let visible = |vendors: &[GpuVendor]| {
        let openable = cards.iter().enumerate().filter(|(_, card)| vendors.contains(&card.vendor()) && can_open(card));
        let mut numbers = Vec::new();
        let mut has_real_card = false;
        for (number, (position, card)) in openable.enumerate() {
            has_real_card |= card.vendor() != GpuVendor::Unknown;
            if own.contains(&position) {
                numbers.push(card.uuid.clone().unwrap_or_else(|| number.to_string()));
            }
        }
        // With no variable it would use them all. AMD's runtime reads CUDA's variable too, so only a process with no
        // card at all gets an empty one.
        let must_hide = own.is_empty() && has_real_card;
        (must_hide || !numbers.is_empty()).then(|| numbers.join(","))
    };
    let mut variables =
        vec![(CUDA, visible(&[GpuVendor::Nvidia, GpuVendor::Unknown])), (ROCM, visible(&[GpuVendor::Amd]))];
    // CUDA's own order is by speed, and under any but the bus's these numbers would be other cards'.
    if own.iter().filter_map(|&position| cards.get(position)).any(|card| card.vendor() == GpuVendor::Nvidia) {
        variables.push(("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID".into())));
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `cards` has a letter for each: N, A or U for its vendor, a capital if it is granted.
    fn set(cards: &str, own: &[usize], filtered: bool) -> String {
        let card = |letter: char| {
            let vendor = match letter.to_ascii_lowercase() {
                'n' => GpuVendor::Nvidia,
                'a' => GpuVendor::Amd,
                _ => GpuVendor::Unknown,
            };
            StepGpu {
                granted: letter.is_uppercase(),
                vendor: vendor.into(),
                files: vec!["/dev/x".into()],
                ..StepGpu::default()
            }
        };
        let variables = variables(&cards.chars().map(card).collect::<Vec<_>>(), own, filtered);
        let set = variables.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?)));
        set.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn cards_are_numbered_as_their_runtime_will_number_them() {
        assert_eq!(set("naAaA", &[4], false), "ROCR_VISIBLE_DEVICES=3");
        assert_eq!(set("naAaA", &[4], true), "ROCR_VISIBLE_DEVICES=1");
        assert_eq!(set("nNa", &[1], false), "CUDA_VISIBLE_DEVICES=1 CUDA_DEVICE_ORDER=PCI_BUS_ID");
        assert_eq!(set("uU", &[1], false), "CUDA_VISIBLE_DEVICES=1");
    }

    #[test]
    fn a_process_with_no_card_is_kept_from_those_that_it_could_open() {
        assert_eq!(set("nn", &[], false), "CUDA_VISIBLE_DEVICES=");
        assert_eq!(set("a", &[], false), "ROCR_VISIBLE_DEVICES=");
        assert_eq!(set("na", &[], true), "");
    }
}
