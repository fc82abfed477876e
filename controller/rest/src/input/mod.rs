//! A request's query and body, read by a table of fields. The same table describes them in the OpenAPI document.
//!
//! What is in no table gets a warning, unless it is empty.

mod body;
mod kinds;

use std::cell::Cell;

use muster_slurm::errors;
use muster_slurm::keys::Assignment;
use serde_json::{Map, Value};

pub use self::body::{read_body, without_bom};
pub use self::kinds::Kind;
use crate::problem::{Problem, Result};

/// Of a key that is in no table, a warning has so many characters.
const SHOWN_KEY: usize = 64;

pub type Table = &'static [&'static [Field]];
/// Takes the path of a field, and what there is to say of it.
type Warn<'a> = &'a dyn Fn(&str, &str);

pub struct Field {
    /// With `/` between the keys of nested objects.
    pub path: &'static str,
    pub kind: Kind,
    /// The option of `sbatch` that it stands for, if it is simply that.
    pub option: &'static str,
    /// Likewise the key of `scontrol` or `sacctmgr`.
    pub key: &'static str,
}

impl Kind {
    pub const fn at(self, path: &'static str) -> Field {
        Field { path, kind: self, option: "", key: "" }
    }
}

impl Field {
    pub const fn option(self, option: &'static str) -> Self {
        Self { option, ..self }
    }

    pub const fn key(self, key: &'static str) -> Self {
        Self { key, ..self }
    }
}

/// A value, as a command would have been given it.
pub enum Item {
    Texts(Vec<String>),
    Objects(Vec<Given>),
}

/// The fields of one object that have a value, in the order of their table.
#[derive(Default)]
pub struct Given {
    table: Table,
    /// The path of the object, with a `/` after it.
    prefix: String,
    items: Vec<(&'static Field, Item)>,
}

/// A parameter that is repeated makes a list, and a flag with no value is set.
pub fn from_query(table: Table, query: &str, warn: Warn) -> Result<Given> {
    let mut object = Map::new();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        if let Value::Array(values) = object.entry(name).or_insert(Value::Array(Vec::new())) {
            values.push(value.into());
        }
    }
    let mut known = Map::new();
    for (name, mut values) in object {
        let value = if values[1].is_null() { values[0].take() } else { values };
        match fields(table).find(|field| field.path == name) {
            Some(Field { kind: Kind::Flag, .. }) if value == "" => _ = known.insert(name, true.into()),
            Some(_) => _ = known.insert(name, value),
            None => warn(&name, &format!("the parameter {name} has no effect")),
        }
    }
    Reader::new(warn).read(table, Value::Object(known), String::new())
}

pub fn from_body(table: Table, bytes: &[u8], warn: Warn) -> Result<Given> {
    if !table.is_empty() {
        return Reader::new(warn).read(table, body::parse(bytes)?, String::new());
    }
    if !matches!(bytes.trim_ascii(), b"" | b"{}" | b"null") {
        warn("", "this route takes no body, so it has no effect");
    }
    Ok(Given::default())
}

pub fn fields(table: Table) -> impl Iterator<Item = &'static Field> {
    table.iter().copied().flatten()
}

struct Reader<'a> {
    warn: Warn<'a>,
    /// Within texts so far. Each may begin another item of a list.
    separators: Cell<usize>,
}

impl<'a> Reader<'a> {
    fn new(warn: Warn<'a>) -> Self {
        Self { warn, separators: Cell::new(0) }
    }

    fn read(&self, table: Table, mut object: Value, prefix: String) -> Result<Given> {
        if !object.is_object() {
            let name = if prefix.is_empty() { "the body" } else { prefix.trim_end_matches('/') };
            return Err(Problem::refused(errors::WRONG_TYPE, format!("{name} must be an object")).at(name));
        }
        let mut items = Vec::new();
        for field in fields(table) {
            let taken = field.path.split('/').try_fold(&mut object, |value, key| value.get_mut(key)).map(Value::take);
            if let Some(value) = taken.filter(|value| !value.is_null()) {
                items.extend(
                    self.item(field.kind, value, &format!("{prefix}{}", field.path))?.map(|item| (field, item)),
                );
            }
        }
        warn_of_rest(&object, prefix.trim_end_matches('/'), self.warn);
        Ok(Given { table, prefix, items })
    }

    fn item(&self, kind: Kind, value: Value, path: &str) -> Result<Option<Item>> {
        let objects = match (kind, value) {
            (Kind::Objects(table), Value::Array(all)) => {
                let each = all.into_iter().enumerate().map(|(at, one)| self.read(table, one, format!("{path}/{at}/")));
                each.collect::<Result<_>>()?
            }
            (Kind::Object(table) | Kind::Objects(table), one) => vec![self.read(table, one, format!("{path}/"))?],
            (kind, value) => return Ok(self.texts(kind, value, path)?.map(Item::Texts)),
        };
        Ok(Some(Item::Objects(objects)))
    }

    fn texts(&self, kind: Kind, value: Value, path: &str) -> Result<Option<Vec<String>>> {
        let wrong = || Problem::refused(errors::WRONG_TYPE, format!("{path} must be {}", kind.expected())).at(path);
        let texts = kind.read(value).map_err(|kinds::Mismatch| wrong())?;
        if !matches!(kind, Kind::Script | Kind::Variables) {
            let separators =
                texts.iter().flatten().flat_map(|text| text.matches(|c: char| c == ',' || c.is_whitespace()));
            self.separators.set(self.separators.get() + separators.count());
            body::check_values(self.separators.get()).map_err(|problem| problem.at(path))?;
        }
        Ok(texts)
    }
}

fn warn_of_rest(value: &Value, path: &str, warn: Warn) {
    let is_number = value.get("set").is_some_and(Value::is_boolean);
    match value {
        Value::Null => {}
        Value::String(text) if text.is_empty() => {}
        Value::Array(items) if items.is_empty() => {}
        Value::Object(_) if is_number && value["set"] == false && value["infinite"] != true => {}
        // A client may send back a whole reply.
        _ if ["meta", "errors", "warnings"].contains(&path) => {}
        Value::Object(object) if !is_number => {
            for (key, inner) in object {
                let key: String = key.chars().take(SHOWN_KEY).collect();
                warn_of_rest(inner, format!("{path}/{key}").trim_start_matches('/'), warn);
            }
        }
        _ => warn(path, &format!("the field {path} has no effect: Muster does not act on it")),
    }
}

impl Given {
    fn item(&self, path: &str) -> Option<&Item> {
        debug_assert!(self.table.is_empty() || fields(self.table).any(|field| field.path == path), "no field {path}");
        self.items.iter().find(|(field, _)| field.path == path).map(|(_, item)| item)
    }

    /// For messages: where a field is in the whole body, or with no path the object itself.
    pub fn path_of(&self, path: &str) -> String {
        format!("{}{path}", self.prefix).trim_end_matches('/').into()
    }

    pub fn list(&self, path: &str) -> Option<&[String]> {
        if let Item::Texts(texts) = self.item(path)? { Some(texts) } else { None }
    }

    /// A list's items have commas between them.
    pub fn text(&self, path: &str) -> Option<String> {
        self.list(path).map(|texts| texts.join(","))
    }

    pub fn has(&self, path: &str) -> bool {
        self.item(path).is_some()
    }

    /// Unless it is empty.
    pub fn filled(&self, path: &str) -> Option<String> {
        self.text(path).filter(|text| !text.is_empty())
    }

    pub fn required(&self, path: &str) -> Result<String> {
        self.filled(path).ok_or_else(|| self.missing(path))
    }

    pub fn required_objects(&self, path: &str) -> Result<&[Given]> {
        Some(self.objects(path)).filter(|objects| !objects.is_empty()).ok_or_else(|| self.missing(path))
    }

    fn missing(&self, path: &str) -> Problem {
        let path = self.path_of(path);
        Problem::refused(errors::INVALID_QUERY, format!("{path} is missing")).at(&path)
    }

    /// The items of a list, any of which may itself have commas.
    pub fn words(&self, path: &str) -> Vec<String> {
        let words = self.list(path).into_iter().flatten().flat_map(|text| text.split(',')).map(str::trim);
        words.filter(|word| !word.is_empty()).map(Into::into).collect()
    }

    pub fn flag(&self, path: &str) -> Option<bool> {
        self.text(path).map(|text| text == kinds::YES)
    }

    pub fn number(&self, path: &str) -> Option<i64> {
        self.text(path)?.parse().ok()
    }

    pub fn objects(&self, path: &str) -> &[Given] {
        if let Some(Item::Objects(objects)) = self.item(path) { objects } else { &[] }
    }

    /// Each field that has text, with that.
    pub fn texts(&self) -> impl Iterator<Item = (&'static Field, String)> {
        self.items.iter().filter_map(|(field, _)| Some((*field, self.text(field.path)?)))
    }

    /// The fields that stand for a key.
    pub fn assignments(&self) -> Vec<Assignment> {
        let keyed = self.texts().filter(|(field, _)| !field.key.is_empty());
        keyed.map(|(field, text)| Assignment::new(field.key, &text)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    const INNER: &[Field] = &[Kind::Text.at("name"), Kind::Limit.at("max/time"), Kind::Tres.at("max/tres")];
    const TABLE: Table = &[&[
        Kind::Whole.at("count"),
        Kind::Real.at("factor"),
        Kind::Flag.at("flag"),
        Kind::List.at("list"),
        Kind::Variables.at("variables"),
        Kind::Objects(&[INNER]).at("items"),
    ]];

    /// The texts, and the paths that were warned of.
    fn outcome(body: &Value) -> Result<(Vec<String>, Vec<String>)> {
        let warned = RefCell::new(Vec::new());
        let given = from_body(TABLE, body.to_string().as_bytes(), &|path, _| warned.borrow_mut().push(path.into()))?;
        let texts = given.texts().chain(given.objects("items").iter().flat_map(Given::texts));
        Ok((texts.map(|(field, text)| format!("{}={text}", field.path)).collect(), warned.take()))
    }

    #[test]
    fn a_value_is_read_in_any_of_its_forms() {
        for (body, expected) in [
            (json!({"count": 5, "flag": true, "list": ["a", 2]}), "count=5 flag=1 list=a,2"),
            (json!({"count": " 5", "flag": "No", "list": "a,2"}), "count=5 flag=0 list=a,2"),
            (json!({"count": {"set": true, "number": 5.0}, "factor": {"number": 0.5}}), "count=5 factor=0.5"),
            (json!({"count": {"set": false, "number": 5}, "flag": null, "factor": 4_294_967_294_u32}), ""),
            (json!({"variables": {"A": 1, "B": "x=y"}}), "variables=A=1,B=x=y"),
            (json!({"items": [{"name": 7, "max": {"time": {"infinite": true}}}]}), "name=7 max/time=-1"),
            (
                json!({"items": {"max": {"tres": [{"type": "gres", "name": "gpu", "count": 2}, {"type": "cpu", "count": -1}]}}}),
                "max/tres=gres/gpu=2,cpu=-1",
            ),
        ] {
            let (texts, warned) = outcome(&body).unwrap();
            assert_eq!((texts.join(" "), warned), (expected.into(), Vec::new()), "{body}");
        }
    }

    #[test]
    fn what_is_not_read_is_refused_or_warned_of() {
        for body in [
            json!({"count": 1.5}),
            json!({"count": {"nmber": 5}}),
            json!({"flag": 2}),
            json!({"count": -4}),
            json!({"list": ",".repeat(100_001)}),
            json!({"items": {"max": {"time": -2}}}),
            json!({"items": [3]}),
            json!([]),
        ] {
            assert!(outcome(&body).is_err(), "{body}");
        }
        let body = json!({"colour": false, "empty": [], "unset": {"set": false}, "items": [{"max": {"tim": {"set": true}}}, {"max": 3}]});
        assert_eq!(outcome(&body).unwrap().1, ["items/0/max/tim", "items/1/max", "colour"]);
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let keys =
            ["count", "factor", "flag", "list", "variables", "items", "max", "time", "tres", "set", "number", "type"];
        let leaves = prop_oneof![
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            ".{0,4}".prop_map(Value::from),
        ];
        leaves.prop_recursive(5, 40, 4, move |inner| {
            let entries = prop::collection::vec((prop::sample::select(keys.to_vec()), inner.clone()), 0..4);
            prop_oneof![prop::collection::vec(inner, 0..3).prop_map(Value::from), entries.prop_map(Value::from_iter)]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_json_is_read_or_refused_as_of_the_wrong_type(body in any_json()) {
            prop_assert!(outcome(&body).err().is_none_or(|problem| problem.number == errors::WRONG_TYPE));
        }
    }
}
