//! A sweep's value for each directed pair.

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use std::collections::BTreeMap;

/// A row for each sender, and a column for each receiver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Matrix(Vec<Row>);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
enum Row {
    Dense(Vec<Option<f32>>),
    /// Only the receivers that have a value.
    Sparse(BTreeMap<usize, f32>),
}

impl Matrix {
    /// A matrix of that many ranks, with nothing measured.
    pub fn new(ranks: usize) -> Matrix {
        Matrix(vec![Row::Dense(vec![None; ranks]); ranks])
    }

    /// The same, for when each rank will have few values.
    pub fn sparse(ranks: usize) -> Matrix {
        Matrix(vec![Row::Sparse(BTreeMap::new()); ranks])
    }

    /// The value from rank `from` to rank `to`; `None` if there is none, or no such rank.
    pub fn get(&self, from: usize, to: usize) -> Option<f64> {
        let value = match self.0.get(from)? {
            Row::Dense(cells) => *cells.get(to)?,
            Row::Sparse(cells) => cells.get(&to).copied(),
        };
        value.map(f64::from)
    }

    /// Sets a value. Both ranks must be within the matrix.
    pub fn set(&mut self, from: usize, to: usize, value: Option<f64>) {
        match (&mut self.0[from], value.map(|value| value as f32)) {
            (Row::Dense(cells), value) => cells[to] = value,
            (Row::Sparse(cells), Some(value)) => _ = cells.insert(to, value),
            (Row::Sparse(cells), None) => _ = cells.remove(&to),
        }
    }

    /// Every value, after its sender and its receiver.
    pub fn values(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        (0..self.0.len()).flat_map(|from| {
            (self.row(from)).filter_map(move |(to, value)| Some((from, to, f64::from(value?))))
        })
    }

    /// The cells that are stored for a sender, each after its receiver.
    pub(crate) fn row(&self, from: usize) -> impl Iterator<Item = (usize, Option<f32>)> {
        use itertools::Either::{Left, Right};
        match &self.0[from] {
            Row::Dense(cells) => Left(cells.iter().copied().enumerate()),
            Row::Sparse(cells) => Right(cells.iter().map(|(&to, &value)| (to, Some(value)))),
        }
    }

    /// Where a cell is among those of its [row](Self::row).
    pub(crate) fn position(&self, from: usize, to: usize) -> Option<usize> {
        match self.0.get(from)? {
            Row::Dense(_) => Some(to),
            Row::Sparse(cells) => cells.keys().position(|&receiver| receiver == to),
        }
    }
}

/// A derived one would copy each row before it tried either form.
impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RowVisitor)
    }
}

struct RowVisitor;

impl<'de> Visitor<'de> for RowVisitor {
    type Value = Row;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a matrix's row")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, cells: A) -> Result<Row, A::Error> {
        Deserialize::deserialize(SeqAccessDeserializer::new(cells)).map(Row::Dense)
    }

    fn visit_map<A: MapAccess<'de>>(self, cells: A) -> Result<Row, A::Error> {
        Deserialize::deserialize(MapAccessDeserializer::new(cells)).map(Row::Sparse)
    }
}
