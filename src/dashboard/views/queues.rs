//! The Queues view: the subtree of the selected queue, and that queue's amounts and settings.

use askama::Template;

use super::pager::{PAGE_SIZE, Pager};
use crate::{
    dashboard::{
        queue_index::QueueAmounts,
        scope::{Link, Scope},
        svg::Bar,
        text,
    },
    policy::Condition,
};

const MAX_WARNINGS: usize = 50;

/// A label, a value and a detail line.
type Card = (&'static str, String, String);

#[derive(Template)]
#[template(path = "queues.html")]
pub struct Queues {
    queue: String,
    partition: String,
    cards: Vec<Card>,
    warning_count: String,
    warnings: Vec<String>,
    pager: Pager,
    tree: Vec<QueueRow>,
    /// The selected queue's amounts for each partition and resource.
    quota_rows: Vec<(String, String, QuotaCells)>,
    /// Each setting's name, value and source.
    settings: Vec<(String, String, String)>,
}

struct QueueRow {
    link: Link,
    depth: usize,
    is_parent: bool,
    /// Whether the row is the implicit leaf for pods that are charged to a parent queue.
    is_implicit: bool,
    badges: Vec<&'static str>,
    /// How many queues under it are not listed.
    hidden: usize,
    conditions: Vec<(&'static str, String)>,
    cells: QuotaCells,
}

/// The cells under the headings that both tables share.
#[derive(Template)]
#[template(path = "quota_cells.html")]
struct QuotaCells {
    bar: Bar,
    amounts: [(&'static str, String); 6],
}

impl askama::filters::HtmlSafe for QuotaCells {}

impl QuotaCells {
    fn new(resource: &str, amounts: QueueAmounts) -> Self {
        let QueueAmounts { guarantee, ceiling, ideal, used, borrowed, pending } = amounts;
        let amounts = [
            ("Guarantee", Some(guarantee)),
            ("Used", Some(used)),
            ("Borrowed", Some(borrowed)),
            ("Waiting", Some(pending)),
            ("Ideal", Some(ideal)),
            ("Ceiling", ceiling),
        ];
        let shown = |(label, amount): (_, Option<i64>)| {
            (label, amount.map_or("none".to_owned(), |amount| text::format_amount(resource, amount)))
        };
        Self { bar: Bar::with_guarantee(guarantee, used, pending), amounts: amounts.map(shown) }
    }
}

pub fn build_view(scope: &Scope<'_>) -> Queues {
    let max_depth = if scope.is_filtered() {
        usize::MAX
    } else {
        scope.get_queue_view(scope.queue).depth + count_levels_on_page(scope)
    };
    let is_listed =
        |queue: &usize| scope.get_queue_view(*queue).depth <= max_depth && scope.matches([scope.queue_name(*queue)]);
    let listed: Vec<usize> = list_visible_queues(scope).filter(is_listed).collect();
    let (mut pager, listed) = Pager::paginate(scope, "queue", &listed, PAGE_SIZE);
    let collapsed_count = scope
        .queue_index
        .list_descendants(scope.queue)
        .filter(|queue| scope.get_queue_view(*queue).depth > max_depth)
        .count();
    if collapsed_count > 0 {
        pager.summary += &format!(", and {} collapsed", text::format_count(collapsed_count));
    }
    let warnings: Vec<&String> = match scope.queue {
        0 => scope.state.data.warnings.iter().collect(),
        queue => get_conditions(scope, queue).iter().map(|condition| &condition.message).collect(),
    };
    Queues {
        queue: text::format_name(scope.queue_name(scope.queue)),
        partition: text::format_name(scope.partition_name()),
        cards: build_cards(scope),
        warning_count: text::pluralize(warnings.len(), "warning"),
        warnings: warnings.into_iter().take(MAX_WARNINGS).map(|warning| text::format_message(warning)).collect(),
        pager,
        tree: listed.iter().map(|queue| build_queue_row(scope, *queue, max_depth)).collect(),
        quota_rows: build_quota_rows(scope),
        settings: list_settings(scope),
    }
}

/// The selected subtree. An implicit leaf is included only if it is active in the selected resource.
fn list_visible_queues(scope: &Scope<'_>) -> impl Iterator<Item = usize> {
    scope.subtree().filter(move |queue| {
        !scope.get_queue_view(*queue).is_implicit || scope.get_queue_view(*queue).is_active_in(scope.resource)
    })
}

fn get_conditions<'s>(scope: &Scope<'s>, queue: usize) -> &'s [Condition] {
    let status = scope.state.data.statuses.get(scope.queue_name(queue));
    status.filter(|_| !scope.get_queue_view(queue).is_implicit).map_or(&[], |status| &status.conditions)
}

fn build_queue_row(scope: &Scope<'_>, queue: usize, max_depth: usize) -> QueueRow {
    let (queue_view, below) = (scope.get_queue_view(queue), scope.queue_index.list_descendants(queue).count());
    let badges = [(queue_view.is_protected, "Protected"), (queue_view.is_observe_mode, "Observe")];
    QueueRow {
        link: scope.link_to(&queue_view.name),
        depth: if scope.is_filtered() { 0 } else { queue_view.depth - scope.get_queue_view(scope.queue).depth },
        is_parent: below > 0,
        is_implicit: queue_view.is_implicit,
        badges: badges.into_iter().filter_map(|(is_set, name)| is_set.then_some(name)).collect(),
        hidden: if queue_view.depth == max_depth || scope.is_filtered() { below } else { 0 },
        conditions: get_conditions(scope, queue)
            .iter()
            .map(|condition| (condition.reason.as_str(), text::format_message(&condition.message)))
            .collect(),
        cells: QuotaCells::new(scope.resource_name(), scope.get_amounts(queue)),
    }
}

/// How many whole levels below the selected queue fit on one page, and at least one.
fn count_levels_on_page(scope: &Scope<'_>) -> usize {
    let mut depths: Vec<usize> = list_visible_queues(scope).map(|queue| scope.get_queue_view(queue).depth).collect();
    depths.sort_unstable();
    depths.get(PAGE_SIZE).map_or(depths.len(), |too_deep| too_deep - 1 - depths[0]).max(1)
}

fn build_cards(scope: &Scope<'_>) -> Vec<Card> {
    let QueueAmounts { guarantee, used, borrowed, pending, .. } = scope.get_amounts(scope.queue);
    let (resource, partition) = (text::format_name(scope.resource_name()), text::format_name(scope.partition_name()));
    let (label, denominator) = if scope.queue == 0 { ("Total", "the total") } else { ("Guarantee", "the guarantee") };
    let percent = (i128::from(used) * 100).checked_div(guarantee.into());
    let usage_detail = percent.map_or("with no guarantee".to_owned(), |percent| format!("{percent}% of {denominator}"));

    let pods =
        text::pluralize(scope.list_applications().map(|part| part.pending_pod_counts[scope.resource]).sum(), "pod");
    vec![
        (label, scope.format_amount(guarantee), format!("{resource} on partition {partition}")),
        ("Used", scope.format_amount(used), usage_detail),
        if scope.queue == 0 {
            build_total_borrowed_card(scope)
        } else {
            ("Borrowed", scope.format_amount(borrowed), "above the guarantee".into())
        },
        ("Waiting", scope.format_amount(pending), format!("requested by {pods}")),
    ]
}

/// The root cannot borrow, so its card shows the total that the leaves have borrowed.
fn build_total_borrowed_card(scope: &Scope<'_>) -> Card {
    let leaves = scope.subtree().filter(|queue| scope.queue_index.subtree(*queue).len() == 1);
    let borrowed_amounts: Vec<i64> =
        leaves.map(|leaf| scope.get_amounts(leaf).borrowed).filter(|amount| *amount > 0).collect();
    let sum = borrowed_amounts.iter().copied().fold(0, i64::saturating_add);
    ("Borrowed", scope.format_amount(sum), format!("by {}", text::pluralize(borrowed_amounts.len(), "leaf queue")))
}

fn build_quota_rows(scope: &Scope<'_>) -> Vec<(String, String, QuotaCells)> {
    let (queue_index, mut rows) = (scope.queue_index, Vec::new());
    for (partition, partition_view) in queue_index.tree_view.partitions.iter().enumerate() {
        for (resource, resource_name) in queue_index.tree_view.resources.iter().enumerate() {
            if partition_view.queues[scope.queue].is_active_in(resource) {
                let amounts = queue_index.get_amounts(scope.queue, partition, resource);
                rows.push((
                    text::format_name(&partition_view.name),
                    text::format_name(resource_name),
                    QuotaCells::new(resource_name, amounts),
                ));
            }
        }
    }
    rows
}

fn list_settings(scope: &Scope<'_>) -> Vec<(String, String, String)> {
    let status = scope.state.data.statuses.get(scope.queue_name(scope.queue));
    let partition_status = status.and_then(|status| status.partitions.get(scope.partition_name()));
    let settings = partition_status.into_iter().flat_map(|partition_status| &partition_status.settings);
    settings
        .map(|(name, setting)| (name.clone(), text::format_name(&setting.value), text::format_name(&setting.from)))
        .collect()
}
