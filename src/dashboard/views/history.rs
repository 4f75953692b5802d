//! The History view: usage over time of the selected queue and its children.

use askama::Template;

use super::pager::Pager;
use crate::dashboard::{
    scope::{Link, Scope},
    state::Feed,
    svg::Chart,
    text,
};

const CHARTS_PER_PAGE: usize = 24;

#[derive(Template)]
#[template(path = "history.html")]
pub struct History {
    is_live: bool,
    has_gaps: bool,
    resource: String,
    own: Panel,
    is_parent: bool,
    pager: Pager,
    children: Vec<Panel>,
}

struct Panel {
    link: Link,
    latest: String,
    chart: Chart,
}

pub fn build_view(scope: &Scope<'_>) -> History {
    let history = &scope.state.history;
    let gaps = history.list_gaps(scope.now);
    let panel = |&queue: &usize| {
        let (name, amounts) = (scope.queue_name(queue), scope.get_amounts(queue));
        let points = history.get_series(name, scope.partition_name(), scope.resource_name());
        Panel {
            link: scope.link_to(name),
            latest: format!("uses {} of {}", scope.format_amount(amounts.used), scope.format_amount(amounts.guarantee)),
            chart: Chart::new(points, scope.resource_name(), history.started_at, scope.now).add_gaps(&gaps),
        }
    };
    // A filter searches all descendants, not only the children.
    let children: Vec<usize> = match scope.is_filtered() {
        true => scope
            .queue_index
            .list_descendants(scope.queue)
            .filter(|queue| scope.matches([scope.queue_name(*queue)]))
            .collect(),
        false => scope.queue_index.children(scope.queue).collect(),
    };
    let (pager, children) = Pager::paginate(scope, "queue", &children, CHARTS_PER_PAGE);
    History {
        is_live: scope.state.feed != Feed::Static,
        has_gaps: !gaps.is_empty(),
        resource: text::format_name(scope.resource_name()),
        own: panel(&scope.queue),
        is_parent: scope.queue_index.list_descendants(scope.queue).next().is_some(),
        pager,
        children: children.iter().map(panel).collect(),
    }
}
