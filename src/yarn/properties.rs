//! The effective properties and the conversion status of each.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use super::{
    File,
    formats::{self, Property},
    substitution::Substitution,
};
use crate::text::truncate_chars;

pub const SCHEDULER: &str = "yarn.scheduler.capacity.";
pub const MONITOR_ENABLE: &str = "yarn.resourcemanager.scheduler.monitor.enable";
pub const MONITOR_POLICIES: &str = "yarn.resourcemanager.scheduler.monitor.policies";
pub const SCHEDULER_CLASS: &str = "yarn.resourcemanager.scheduler.class";
pub const ACL_ENABLE: &str = "yarn.acl.enable";
/// The ResourceManager reads these properties from yarn-site.xml only.
const SITE_ONLY: [&str; 4] = [MONITOR_ENABLE, MONITOR_POLICIES, SCHEDULER_CLASS, ACL_ENABLE];

const EMPTY: &str = "Empty, so the default applies.";
const MAX_VALUE_MIB: usize = 1;
const MAX_QUOTED_CHARACTERS: usize = 80;

/// Why a property is not converted. The text is static, so it cannot leak a value from a file.
pub type Reason = &'static str;

#[derive(Clone, Copy, PartialEq)]
pub enum ConversionStatus {
    Unread,
    Converted,
    Unconverted(Reason),
}

struct Entry {
    value: Option<String>,
    is_final: bool,
    status: ConversionStatus,
}

#[derive(Default)]
pub struct Properties {
    entries: BTreeMap<String, Entry>,
    /// Properties with a value that is ignored or overridden, and the reason.
    overridden: BTreeSet<(String, Reason)>,
    substitution: Substitution,
    /// Whether any file was given besides the scheduler's.
    pub has_site_file: bool,
    pub warnings: Vec<String>,
}

impl Properties {
    /// Merges `files`. As in YARN, the scheduler's file overrides the others regardless of argument order.
    pub fn load(files: &[File]) -> Result<Self> {
        let parse = |file: &File| formats::parse(&file.text).with_context(|| file.name.clone());
        let mut site_files = files.iter().map(parse).collect::<Result<Vec<_>>>()?;
        let root_queues_key = format!("{SCHEDULER}root.queues");
        let index = site_files.iter().position(|file| file.iter().any(|property| property.name == root_queues_key));
        let scheduler = site_files
            .remove(index.with_context(|| format!("no file has {root_queues_key}; give capacity-scheduler.xml"))?);

        let mut properties = Self { has_site_file: !site_files.is_empty(), ..Self::default() };
        site_files.into_iter().flatten().for_each(|property| properties.add_property(property, None));
        for property in scheduler {
            // YARN's queues also read `MONITOR_ENABLE`, so this file can disable preemption but not enable it.
            let is_true = property.value.as_ref().is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
            let is_misplaced =
                SITE_ONLY.contains(&property.name.as_str()) && (is_true || property.name != MONITOR_ENABLE);
            properties.add_property(property, is_misplaced.then_some("YARN reads it only from yarn-site.xml."));
        }
        Ok(properties)
    }

    fn add_property(&mut self, Property { name, value, is_final }: Property, ignore_reason: Option<Reason>) {
        let earlier = self.entries.get(&name);
        let is_changed = earlier.is_none_or(|earlier| earlier.value != value);
        let ignore_reason = ignore_reason.or(earlier.and_then(|earlier| match value {
            _ if earlier.is_final => Some("A later value of a final property; the first value applies."),
            None => Some("A later, empty value; the earlier value applies."),
            Some(_) => None,
        }));
        let replaced = earlier.map(|_| "An earlier value of a repeated property; the last value applies.");
        self.overridden.extend(ignore_reason.or(replaced).filter(|_| is_changed).map(|reason| (name.clone(), reason)));
        if ignore_reason.is_none() {
            let status = if value.is_some() { ConversionStatus::Unread } else { ConversionStatus::Unconverted(EMPTY) };
            self.entries.insert(name, Entry { value, is_final, status });
        }
    }

    fn get_raw(&self, name: &str) -> Option<&str> {
        self.entries.get(name)?.value.as_deref()
    }

    pub fn has_value(&self, name: &str) -> bool {
        self.get_raw(name).is_some()
    }

    /// Whether any property whose name starts with `prefix` has a non-blank value.
    pub fn has_value_with_prefix(&self, prefix: &str) -> bool {
        let mut entries = self.entries.range(prefix.to_owned()..).take_while(|(name, _)| name.starts_with(prefix));
        entries.any(|(_, entry)| entry.value.as_ref().is_some_and(|value| !value.trim().is_empty()))
    }

    /// Returns the suffix of each property name that starts with `prefix`.
    pub fn list_suffixes(&self, prefix: &str) -> Vec<String> {
        let entries = self.entries.range(prefix.to_owned()..);
        entries.map_while(|(name, _)| name.strip_prefix(prefix)).map(str::to_owned).collect()
    }

    /// Expands variables in the untrimmed value of `name`, calls `parse`, and marks the property as converted.
    pub fn parse_untrimmed<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let entries = &self.entries;
        let lookup = |name: &str| entries.get(name)?.value.as_deref();
        let Some(raw) = lookup(name) else { return Ok(None) };
        let result = self.substitution.expand(raw, lookup).and_then(|expansion| {
            ensure!(expansion.text.len() <= MAX_VALUE_MIB << 20, "is longer than the limit of {MAX_VALUE_MIB} MiB");
            ensure!(!expansion.text.contains(char::REPLACEMENT_CHARACTER), "is not UTF-8; save the file as UTF-8");
            Ok((parse(&expansion.text)?, expansion))
        });
        let (value, expansion) =
            result.with_context(|| format!("{name} = {:?}", truncate_chars(raw.trim(), MAX_QUOTED_CHARACTERS)))?;

        if expansion.used_fallback {
            self.add_warning(format!("{name} depends on the ResourceManager's environment; its fallback was used."));
        }
        for used in expansion.variables.iter().map(String::as_str).chain([name]) {
            self.set_status(used, ConversionStatus::Converted);
        }
        Ok(Some(value))
    }

    /// Like `parse_untrimmed`, but trims the value and returns `None` if it is blank.
    pub fn parse_trimmed<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let value = self
            .parse_untrimmed(name, |text| Some(text.trim()).filter(|text| !text.is_empty()).map(parse).transpose())?;
        Ok(self.flatten_or_mark(value, name, EMPTY))
    }

    /// Like `parse_trimmed`, but marks the property as unconverted for `reason` if `parse` returns `None`.
    pub fn parse_if_supported<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Option<T>,
        reason: Reason,
    ) -> Result<Option<T>> {
        let value = self.parse_trimmed(name, |text| Ok(parse(text)))?;
        Ok(self.flatten_or_mark(value, name, reason))
    }

    pub fn parse_bool(&mut self, name: &str) -> Result<Option<bool>> {
        self.parse_if_supported(
            name,
            |text| text.to_lowercase().parse().ok(),
            "Neither true nor false, so YARN ignores it.",
        )
    }

    fn flatten_or_mark<T>(&mut self, value: Option<Option<T>>, name: &str, reason: Reason) -> Option<T> {
        if matches!(value, Some(None)) {
            self.mark_unconverted(name, reason);
        }
        value.flatten()
    }

    /// Marks the property `name` as unconverted, if it exists.
    pub fn mark_unconverted(&mut self, name: &str, reason: Reason) {
        self.set_status(name, ConversionStatus::Unconverted(reason));
    }

    /// Marks every unread property that starts with `prefix` as unconverted.
    pub fn mark_unread_as_unconverted(&mut self, prefix: &str, reason: Reason) {
        let entries = self.entries.range_mut(prefix.to_owned()..).take_while(|(name, _)| name.starts_with(prefix));
        entries
            .filter(|(_, entry)| entry.status == ConversionStatus::Unread)
            .for_each(|(_, entry)| entry.status = ConversionStatus::Unconverted(reason));
    }

    fn set_status(&mut self, name: &str, status: ConversionStatus) {
        if let Some(entry) = self.entries.get_mut(name) {
            entry.status = status;
        }
    }

    pub fn add_warning(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    pub fn list_statuses(&self) -> impl Iterator<Item = (&str, ConversionStatus)> {
        let overridden =
            self.overridden.iter().map(|(name, reason)| (name.as_str(), ConversionStatus::Unconverted(reason)));
        self.entries.iter().map(|(name, entry)| (name.as_str(), entry.status)).chain(overridden)
    }
}

pub fn parse_number(text: &str) -> Result<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).context("expected a number, such as 12.5")
}

/// Converts `number` to a `Percent` or `Decimal`, whose deserializer validates the range.
pub fn convert_in_range<T: DeserializeOwned>(number: f64) -> Result<T> {
    Ok(serde_json::from_value(number.into())?)
}

/// Yields the trimmed, non-empty entries of a comma-separated list.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}
