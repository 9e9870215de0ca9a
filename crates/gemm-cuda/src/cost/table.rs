//! The cost model's terms, by row and by name, as `cargo xtask fit` writes them.

use std::fmt;
use std::sync::LazyLock;

/// Each class of kernel has a row.
#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    pub rows: Vec<Row>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    pub name: &'static str,
    pub terms: Vec<&'static str>,
    pub values: Vec<f64>,
}

impl Table {
    /// The matrix engine's own.
    pub fn committed() -> &'static Self {
        static TABLE: LazyLock<Table> = LazyLock::new(|| Table::parse(include_str!("../../costs.txt")));
        &TABLE
    }

    /// A line is a row's name, and then `term=value` for each term. Panics on anything else.
    pub fn parse(text: &'static str) -> Self {
        let term = |word: &'static str| {
            word.split_once('=').and_then(|(term, value)| Some((term, value.parse::<f64>().ok()?)))
        };
        let row = |line: &'static str| {
            let mut words = line.split_whitespace();
            let name = words.next().filter(|name| !name.starts_with('#'))?;
            let (terms, values) = words.map(|word| term(word).expect("a committed table is well formed")).unzip();
            Some(Row { name, terms, values })
        };
        Self { rows: text.lines().filter_map(row).collect() }
    }

    /// Panics unless the row has just these terms.
    pub fn read<const COUNT: usize>(&self, name: &str, terms: [&str; COUNT]) -> [f64; COUNT] {
        let row = self.rows.iter().find(|row| row.name == name).expect("each class has a row");
        debug_assert_eq!(row.terms, terms, "the row of {name}");
        row.values[..].try_into().expect("the row has the class's terms")
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "# The cost model's terms, which `cargo xtask fit` starts from and rewrites. Each class explains its own."
        )?;
        for Row { name, terms, values } in &self.rows {
            write!(f, "{name}")?;
            for (term, value) in terms.iter().zip(values) {
                let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
                write!(f, " {term}={value:.decimals$}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

/// Declares `struct Terms`, whose `read(table, row)` takes these fields from a row of a [`Table`].
#[macro_export]
macro_rules! terms {
    ($($(#[$doc:meta])* $term:ident),* $(,)?) => {
        #[derive(Debug, Clone, Copy)]
        struct Terms {
            $($(#[$doc])* $term: f64),*
        }

        impl Terms {
            fn read(table: &$crate::cost::Table, row: &str) -> Self {
                let [$($term),*] = table.read(row, [$(stringify!($term)),*]);
                Self { $($term),* }
            }
        }
    };
}
