use std::{fmt, sync::Arc};

use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};

use crate::{Error, error::check_length};

/// PostgreSQL cuts a longer name without an error.
const LONGEST_NAME: usize = 63;

/// A table's name, which is the only text of the user's that ever becomes part of a statement.
#[derive(Clone, Debug)]
pub(crate) struct Table {
    quoted: Arc<str>,
    /// Without its schema or quotes.
    pub(crate) bare: Arc<str>,
}

impl Table {
    /// From `table` or `schema.table`.
    pub(crate) fn parse(name: &str) -> Result<Self, Error> {
        let parts: Vec<_> = name.split('.').map(str::trim).collect();
        let ([bare] | [_, bare]) = parts[..] else {
            let problem = format!("the table name {name:?} is neither `table` nor `schema.table`");
            return Err(Error::Invalid(problem));
        };
        let quote = |part: &&str| {
            check_length(&format!("a part of the table name {name:?}"), part, LONGEST_NAME)?;
            if part.starts_with('"') && part.ends_with('"') {
                let problem = format!("write the table name {name} without quotes: it is quoted");
                return Err(Error::Invalid(problem));
            }
            Ok(format!("\"{}\"", part.replace('"', "\"\"")))
        };
        let quoted = parts.iter().map(quote).collect::<Result<Vec<_>, _>>()?.join(".");
        Ok(Self { quoted: quoted.into(), bare: bare.into() })
    }

    /// `template`, with this name for each `{table}`.
    pub(crate) fn sql(&self, template: &'static str) -> SqlStr {
        AssertSqlSafe(template.replace("{table}", &self.quoted)).into_sql_str()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.quoted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_quoted() {
        for (name, quoted) in [
            ("outbox", r#""outbox""#),
            (" Shop . Outbox\n", r#""Shop"."Outbox""#),
            (r#"a"; DROP TABLE b; --"#, r#""a""; DROP TABLE b; --""#),
        ] {
            assert_eq!(Table::parse(name).unwrap().to_string(), quoted);
        }
    }

    #[test]
    fn a_name_that_would_not_mean_what_it_says_is_refused() {
        for name in ["", " ", "a.", "a.b.c", "a\0b", "\"outbox\"", &"é".repeat(32)] {
            let error = Table::parse(name).unwrap_err().to_string();
            assert!(error.contains("table name"), "{error}");
        }
    }
}
