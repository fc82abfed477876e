//! The text of `--constraint` and `--dependency`, whatever a user makes of it.

use muster_core::domain::{Constraint, Dependency};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_constraint_names_only_features_that_its_text_holds(text in r"(a|b|é|[&|,()\[\]* ]|2|99999999999){0,14}") {
        if let Ok(constraint) = text.parse::<Constraint>() {
            let unspaced = text.replace(' ', "");
            prop_assert!(constraint.names.iter().all(|name| !name.is_empty() && unspaced.contains(&**name)));
        }
    }

    #[test]
    fn a_dependency_reads_back_as_it_is_shown(text in r"((after(ok|any|notok|corr|)|singleton|é|)(:?(1|23|4294967296)(_[*5]|\+9|){0,2}){0,3}[,?]?){1,3}") {
        if let Ok(dependency) = text.parse::<Dependency>() {
            let shown = dependency.to_string();
            prop_assert_eq!(shown.replace("(unfulfilled)", "").parse::<Dependency>().map(|again| again.to_string()).ok(), Some(shown));
        }
    }
}
