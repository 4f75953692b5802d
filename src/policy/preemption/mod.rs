//! The choice of victims.
//!
//! | Question | Module |
//! | --- | --- |
//! | Whom do the sharing rules let a pod evict? | `request` |
//! | What exempts a pod from eviction regardless? | `protection` |
//! | Which victim, and which set of victims, is cheapest? | `ordering`, `set_cost` and `cost` |
//! | Which victims free enough on one node? | `victims` |
//! | Which node? | `exact_search`, or `approximate_search` once the search budget is spent |
//! | When is a cheaper borrower evicted before a queue above its ideal? | `overshoot` |
//! | Which earlier victims are no longer needed? | `reprieve` |

mod approximate_search;
mod candidates;
mod context;
mod cost;
mod disproportion;
mod evaluator;
mod exact_search;
mod node_search;
mod ordering;
mod overshoot;
mod protection;
mod reprieve;
mod request;
mod sampling;
mod set_cost;
mod victims;

pub use cost::Cheapest;
pub use evaluator::PreemptionEvaluator;
pub use ordering::{Objective, Victim, sort_in_eviction_order};
pub use protection::{Exemption, Protection, find_exemption, list_protections};
pub use request::PreemptionRequest;
pub use sampling::is_sampled;
pub use set_cost::{DomainCost, VictimSetCost};
pub use victims::list_shortages;
