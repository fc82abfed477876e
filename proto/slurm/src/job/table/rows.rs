//! What follows from the rows of the table. Each conversion takes its source apart without `..`, so a field that is
//! missing from the table or from `job.proto` does not compile.

macro_rules! job_table {
    ($(
        $(
            Ask.$ask:ident: $ask_type:ident, $ask_who:ident $(but $exception:ident for $value:literal)?
            $(, template($($key:ident: $key_type:ty $(=> $convert:expr)?),*))?
            $(, variable($variable:literal))?
            { $($ask_body:tt)* }
        )?
        $(
            Labels.$label:ident: $label_type:ty, $label_who:ident
            $(, template($label_key:ident: $label_key_type:ty))?
            { $($label_body:tt)* }
        )?
        $(JobRequest.$own:ident: $own_type:ty, $own_who:ident { $($own_body:tt)* })?
        $(JobOptions.$local:ident: $local_type:ty { $($local_body:tt)* })?
        $(Other { $($other_body:tt)* })?
        $(Rows($rows:expr))?
        ;
    )*) => {
        /// What bears on when and where a job runs. Text is in the syntax of the Slurm option.
        #[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
        pub struct Ask {
            $($(pub $ask: Option<$ask_type>,)?)*
        }

        /// What a job is called and what it runs.
        #[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
        pub struct Labels {
            $($(pub $label: Option<$label_type>,)?)*
            pub script: Option<Digest>,
            /// The digest of the environment, arguments and limits.
            pub context: Option<Digest>,
        }

        /// Every field is optional, so that it serves for a submission and for an update. Many jobs share one `ask`,
        /// and fewer their `labels`.
        #[derive(Debug, Clone, Default, PartialEq)]
        pub struct JobRequest {
            pub ask: Ask,
            pub labels: Labels,
            $($(pub $own: Option<$own_type>,)?)*
        }

        /// The options of one part of a job, or of a whole ordinary job.
        #[derive(Clone)]
        pub struct JobOptions {
            pub request: JobRequest,
            /// The program or script, and its arguments.
            pub command: Vec<std::ffi::OsString>,
            /// In the order in which they were applied.
            pub given: Vec<Given>,
            pub(in crate::job) submitter: &'static dyn Submitter,
            /// Where the option that is being applied came from.
            pub(in crate::job) applying: Source,
            $($(pub $local: $local_type,)?)*
        }

        /// `[templates.NAME]`: defaults for jobs that give `--template=NAME`, named after `sbatch`'s options.
        #[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Template {
            $($($($(pub $key: Option<$key_type>,)*)?)?)*
            $($($(pub $label_key: Option<$label_key_type>,)?)?)*
        }

        pub const OPTIONS: &[&[Opt<JobOptions>]] = &[
            $(
                $(row!(options [request.ask.$ask] $($ask_body)*),)?
                $(row!(options [request.labels.$label] $($label_body)*),)?
                $(row!(options [request.$own] $($own_body)*),)?
                $(row!(options [$local] $($local_body)*),)?
                $(row!(options [] $($other_body)*),)?
                $($rows,)?
            )*
        ];

        pub const KEYS: &[&[Key<JobChange>]] = &[$(
            $(row!(keys [request.ask.$ask] $($ask_body)*),)?
            $(row!(keys [request.labels.$label] $($label_body)*),)?
            $(row!(keys [request.$own] $($own_body)*),)?
            $(row!(keys [] $($other_body)*),)?
        )*];

        /// The options that have a name in the table.
        pub mod id {
            $(
                $(row!(ids [] $($ask_body)*);)?
                $(row!(ids [] $($label_body)*);)?
                $(row!(ids [] $($own_body)*);)?
                $(row!(ids [] $($local_body)*);)?
                $(row!(ids [] $($other_body)*);)?
            )*
        }

        /// Calls a macro with the name and the type of each field of `Ask`.
        #[macro_export]
        macro_rules! for_each_ask_field {
            ($callback:ident) => { $($($callback!($ask: $ask_type);)?)* };
        }

        impl JobOptions {
            pub fn new(submitter: &'static dyn Submitter) -> Self {
                Self {
                    request: JobRequest::default(),
                    command: Vec::new(),
                    given: Vec::new(),
                    submitter,
                    applying: Source::default(),
                    $($($local: Default::default(),)?)*
                }
            }
        }

        impl Ask {
            pub fn heap_bytes(&self) -> usize {
                0 $($(+ self.$ask.as_ref().map_or(0, Field::heap_bytes))?)*
            }

            /// This, with whatever `patch` sets. A blank value, like empty text, clears a field.
            pub fn patched(&self, patch: &Self) -> Self {
                Self { $($($ask: field::patched(&self.$ask, &patch.$ask),)?)* }
            }

            /// This, with what it leaves open from `other`. Blank values stay, so an update's patch still clears.
            pub fn or(&self, other: &Self) -> Self {
                Self { $($($ask: self.$ask.as_ref().or(other.$ask.as_ref()).cloned(),)?)* }
            }

            /// Whether the two differ in a field that this one sets.
            pub fn sets_a_difference(&self, first: &Self, second: &Self) -> bool {
                false $($(|| self.$ask.is_some() && first.$ask != second.$ask)?)*
            }

            /// Sets the variables that just repeat a field.
            pub(crate) fn set_variables(&self, variables: &mut Variables) {
                $($($(variables.if_given($variable, self.$ask.as_ref());)?)?)*
            }
        }

        impl Labels {
            pub fn heap_bytes(&self) -> usize {
                0 $($(+ self.$label.as_ref().map_or(0, Field::heap_bytes))?)*
            }

            /// This, with whatever `patch` sets. A blank value, like empty text, clears a field.
            pub fn patched(&self, patch: &Self) -> Self {
                Self {
                    $($($label: field::patched(&self.$label, &patch.$label),)?)*
                    script: patch.script.or(self.script),
                    context: patch.context.or(self.context),
                }
            }
        }

        impl Template {
            pub fn ask(&self) -> Ask {
                let mut ask = Ask::default();
                $($($($(
                    if let Some(value) = self.$key.clone() {
                        $(let value = $convert(value);)?
                        ask.$ask.get_or_insert(value.into());
                    }
                )*)?)?)*
                ask
            }

            /// Each of its keys that bears on when and where a job runs.
            pub fn settings(&self) -> Vec<Setting> {
                let mut settings = Vec::new();
                $($($($(
                    if let Some(value) = self.$key.clone() {
                        let text = format!("{}={value}", stringify!($key));
                        $(let value = $convert(value);)?
                        settings.push(Setting::new(text, Ask { $ask: Some(value.into()), ..Ask::default() }));
                    }
                )*)?)?)*
                settings
            }

            pub fn labels(&self) -> Labels {
                Labels { $($($($label: self.$label_key.clone().map(Into::into),)?)?)* ..Labels::default() }
            }
        }

        impl JobRequest {
            pub fn decode(wire: pb::JobRequest) -> Result<Self> {
                let pb::JobRequest { $($($ask,)? $($label,)? $($own,)?)* } = wire;
                Ok(Self {
                    ask: Ask { $($($ask: Field::decode($ask, stringify!($ask))?,)?)* },
                    labels: Labels {
                        $($($label: Field::decode($label, stringify!($label))?,)?)*
                        script: None,
                        context: None,
                    },
                    $($($own: Field::decode($own, stringify!($own))?,)?)*
                })
            }

            pub fn encode(&self) -> pb::JobRequest {
                pb::JobRequest { $($($own: Field::encode(&self.$own),)?)* ..Self::encode_kept(&self.ask, &self.labels) }
            }

            /// As `encode`, for what a job keeps of its request.
            pub fn encode_kept(ask: &Ask, labels: &Labels) -> pb::JobRequest {
                pb::JobRequest {$(
                    $($ask: Field::encode(&ask.$ask),)?
                    $($label: Field::encode(&labels.$label),)?
                    $($own: None,)?
                )*}
            }

            /// The fields that are set, each with who may change it.
            pub fn changed_fields(&self) -> Vec<(&'static str, Who)> {
                let Self { ask, labels, .. } = self;
                let fields = [
                    $($((stringify!($own), self.$own.is_some(), Who::$own_who),)?)*
                    $($((
                        stringify!($ask),
                        ask.$ask.is_some(),
                        $(if ask.$ask == Some($value) { Who::$exception } else)? { Who::$ask_who },
                    ),)?)*
                    $($((stringify!($label), labels.$label.is_some(), Who::$label_who),)?)*
                    ("script", labels.script.is_some(), Who::Nobody),
                    ("context", labels.context.is_some(), Who::Nobody),
                ];
                fields.into_iter().filter(|(_, is_set, _)| *is_set).map(|(name, _, who)| (name, who)).collect()
            }
        }
    };
}

/// Makes one of three things of what stands in a row's braces: its `options`, its `keys` or its `ids`.
macro_rules! row {
    (
        $wanted:ident $field:tt
        $(option $($id:ident)? ($spec:literal, $help:literal) $(.$property:ident $arguments:tt)* $(= $read:expr)? $(=> $set:expr)?;)*
        $(key($names:literal) $(.$key_property:ident())* $(= $key_read:expr)? $(=> $key_set:expr)?;)*
    ) => {
        row! {
            @$wanted
            options: [$(
                Opt::works($spec, $help, |options: &mut JobOptions, text| {
                    let value = Value { option: long_name($spec), text, submitter: options.submitter };
                    $(row!(@store options $field value.read($read)?.into()))?
                    $((($set) as fn(&mut JobOptions, Value) -> Result)(options, value))?
                })$(.$property $arguments)*
            ),*]
            keys: [$(
                Key::new($names, |change: &mut JobChange, assignment| {
                    $(row!(@store change $field Some(assignment.read($key_read)?)))?
                    $((($key_set) as fn(&mut JobChange, &Assignment) -> Result)(change, assignment))?
                })$(.$key_property())*
            ),*]
            ids: [$($(pub const $id: crate::option::OptionId = crate::option::OptionId($spec);)?)*]
        }
    };
    (@options options: $options:tt keys: $keys:tt ids: $ids:tt) => { &$options };
    (@keys options: $options:tt keys: $keys:tt ids: $ids:tt) => { &$keys };
    (@ids options: $options:tt keys: $keys:tt ids: [$($ids:tt)*]) => { $($ids)* };
    (@store $target:ident [$($field:tt)*] $value:expr) => {{
        $target.$($field)* = $value;
        Ok(())
    }};
}
