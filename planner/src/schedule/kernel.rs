//! What a launch computes: the same few stages for each item of a batch.

use serde::{Deserialize, Serialize};

use crate::{Action, Affine, Buffer, BufferId, Dtype, Function, Scalar, Type, Variable, count};

/// Stages that run in order for each item. Items are independent: none reads what another writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    /// The shape of the batch. No axis is empty.
    pub batch: Vec<usize>,
    /// Arrays that each item has to itself, on chip, for as long as the kernel runs. Shapes omit the batch.
    pub tiles: Vec<Type>,
    /// The stages.
    pub stages: Vec<Stage>,
}

impl Kernel {
    /// The number of items.
    pub fn items(&self) -> usize {
        count(&self.batch)
    }
}

/// One action on one item.
///
/// `Copy`, `Reduce` and `Report` may have leading axes within the item. The operands of other actions have exactly
/// the action's `item_rank`. A stage reads what it writes in two cases only: a `Copy` that reads each element where
/// it writes it, and a vendor's call that overwrites an operand with its first result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stage {
    /// What it does.
    pub action: Action,
    /// What it reads.
    pub operands: Vec<Formula>,
    /// Where each result goes, or `None` if nothing uses it. A buffer's shape is the batch's, then the result's.
    pub results: Vec<Option<Place>>,
    /// For a `Copy` into part of a buffer: the index written, over the variables and terms of the operand.
    pub window: Option<Vec<Affine>>,
}

/// Somewhere that holds an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Place {
    /// A buffer, indexed by all its axes.
    Buffer(BufferId),
    /// One of the kernel's tiles, indexed within the item.
    Tile(usize),
}

impl Place {
    /// The buffer, if it is one.
    pub fn buffer(self) -> Option<BufferId> {
        if let Self::Buffer(id) = self { Some(id) } else { None }
    }
}

/// An operand, as a rule for computing any one of its elements.
///
/// `Variable::Axis` counts the batch's axes and then the formula's own. `Variable::Dynamic` names an earlier term.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Formula {
    /// The operand's shape within an item.
    pub shape: Vec<usize>,
    /// Scalars, each computed from earlier ones. The last is the element.
    pub terms: Vec<(Dtype, Term)>,
}

/// One scalar of a formula.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Term {
    /// A constant.
    Constant(Scalar),
    /// An index, as an integer.
    Index(Affine),
    /// An index, moved into `0..length` if it lies outside.
    Clamp {
        /// The index.
        index: Affine,
        /// At least 1.
        length: usize,
    },
    /// `index / divisor % length`, of an index that is not negative.
    Digit {
        /// The index.
        index: Affine,
        /// At least 1.
        divisor: usize,
        /// At least 1.
        length: usize,
    },
    /// An element. Each index is in range, and its dynamic parts are `Clamp` or `Digit` terms.
    Load(Place, Vec<Affine>),
    /// A function of earlier terms.
    Apply(Function, Vec<usize>),
}

impl Formula {
    /// The dtype of the elements.
    pub fn dtype(&self) -> Dtype {
        self.terms[self.terms.len() - 1].0
    }

    /// The type within an item.
    pub fn ty(&self) -> Type {
        Type::new(self.dtype(), self.shape.clone())
    }

    /// Every load.
    pub fn loads(&self) -> impl Iterator<Item = (Place, &[Affine])> {
        self.terms.iter().filter_map(|(_, term)| match term {
            Term::Load(place, index) => Some((*place, &index[..])),
            _ => None,
        })
    }

    /// Every load, to be redirected.
    pub fn loads_mut(&mut self) -> impl Iterator<Item = (&mut Place, &mut Vec<Affine>)> {
        self.terms.iter_mut().filter_map(|(_, term)| match term {
            Term::Load(place, index) => Some((place, index)),
            _ => None,
        })
    }

    /// The load, if that is all there is: the operand is then a strided view.
    pub fn as_load(&self) -> Option<(Place, &[Affine])> {
        if self.terms.len() == 1 { self.loads().next() } else { None }
    }

    /// Whether elements may differ along an axis.
    pub fn varies_along(&self, axis: usize) -> bool {
        let mut indices = self.terms.iter().flat_map(|(_, term)| match term {
            Term::Index(index) | Term::Clamp { index, .. } | Term::Digit { index, .. } => std::slice::from_ref(index),
            Term::Load(_, index) => index,
            Term::Constant(_) | Term::Apply(..) => &[],
        });
        indices.any(|index| index.coefficient(Variable::Axis(axis)) != 0)
    }

    /// The axes that the largest load from a buffer moves along, from the slowest in memory to the fastest.
    pub fn memory_order(&self, batch: &[usize], buffers: &[Buffer]) -> Option<Vec<usize>> {
        // Locally, a clamped index or a last digit moves as the index itself does.
        let mut local: Vec<Affine> = Vec::new();
        let mut orders = Vec::new();
        for (_, term) in &self.terms {
            let through = |index: &Affine| {
                index.substitute(|variable| match variable {
                    Variable::Axis(axis) => Affine::axis(axis),
                    Variable::Dynamic(term) => local[term].clone(),
                })
            };
            if let Term::Load(Place::Buffer(buffer), index) = term {
                orders.push(through(&buffers[buffer.0].layout.offset(index)).order());
            }
            local.push(match term {
                Term::Clamp { index, .. } | Term::Digit { index, divisor: 1, .. } => through(index),
                _ => Affine::default(),
            });
        }
        let lengths = [batch, &self.shape].concat();
        orders.into_iter().max_by_key(|order| order.iter().map(|&axis| lengths[axis]).fold(1, usize::saturating_mul))
    }

    /// How many values a variable takes, from 0, or `None` if it can be anything.
    pub fn length_of(&self, batch: &[usize], variable: Variable) -> Option<usize> {
        match variable {
            Variable::Axis(axis) => batch.iter().chain(&self.shape).nth(axis).copied(),
            Variable::Dynamic(term) => match self.terms.get(term)?.1 {
                Term::Clamp { length, .. } | Term::Digit { length, .. } => Some(length),
                _ => None,
            },
        }
    }
}
