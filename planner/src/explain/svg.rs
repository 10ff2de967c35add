//! A picture of each entry: its launch graph, and beside it the arena over time.

use layout::backends::svg::SVGWriter;
use layout::core::base::Orientation;
use layout::core::geometry::{Point, Position};
use layout::core::style::StyleAttr;
use layout::std_shapes::shapes::{Arrow, Element, ShapeKind};
use layout::topo::layout::VisualGraph;

use super::diagram::{Diagram, shorten};
use super::*;

/// The most launches of an entry that are drawn. Laying out more is slow, and the result unreadable.
const MOST_DRAWN: usize = 200;
/// Lengths in pixels. A character is that of a 12-pixel monospaced font.
const CHARACTER: f64 = 7.3;
const LINE: f64 = 16.0;
const MARGIN: f64 = 20.0;
const ARENA_WIDTH: f64 = 520.0;
const FILLS: [&str; 6] = ["#a6cee3", "#b2df8a", "#fdbf6f", "#cab2d6", "#fb9a99", "#f3e79b"];

/// A picture of the launch graphs and of the arena's reuse.
pub fn svg(schedule: &Schedule) -> String {
    let summary = format!("{}: {}", target_name(&schedule.target), memory_summary(schedule));
    let mut canvas = Canvas::default();
    canvas.text(Point::new(MARGIN, MARGIN), "start", &summary);
    for program in &schedule.programs {
        let (top, count) = (canvas.extent.y + 2.0 * MARGIN, program.launches.len());
        let note = if count > MOST_DRAWN { format!(": {count} launches are too many to draw") } else { String::new() };
        canvas.text(Point::new(MARGIN, top), "start", &format!("entry {}{note}", printable(&program.signature.name)));
        if (1..=MOST_DRAWN).contains(&count) {
            let graph = draw_graph(&Diagram::of(schedule, program));
            let arena = draw_arena(schedule, program, graph.extent.y);
            canvas.insert(Point::new(graph.extent.x + 2.0 * MARGIN, top), &arena);
            canvas.insert(Point::new(0.0, top), &graph);
        }
    }
    let Point { x: width, y: height } = canvas.extent.add(Point::splat(MARGIN));
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0}" height="{height:.0}"
  viewBox="0 0 {width:.0} {height:.0}" font-family="monospace" font-size="12">
<marker id="head" markerWidth="8" markerHeight="6" refX="8" refY="3" orient="90">
  <path d="M0 0L8 3L0 6z" fill="#555"/>
</marker>
<rect width="100%" height="100%" fill="white"/>
{}</svg>
"##,
        canvas.body
    )
}

fn draw_graph(diagram: &Diagram) -> Canvas {
    let mut graph = VisualGraph::new(Orientation::TopToBottom);
    let add = |(lines, _): &(Vec<String>, _)| {
        let characters = lines.iter().map(|line| line.chars().count()).max().unwrap_or(0);
        let size = Point::new(characters as f64 * CHARACTER + LINE, (lines.len() as f64 + 0.5) * LINE);
        let mut element = Element::create(ShapeKind::new_box(""), StyleAttr::simple(), Orientation::LeftToRight, size);
        element.pos = Position::new(Point::zero(), size, Point::zero(), Point::new(24.0, 36.0));
        graph.add_node(element)
    };
    let nodes: Vec<_> = diagram.boxes.iter().map(add).collect();
    diagram.arrows.iter().for_each(|&(from, to)| graph.add_edge(Arrow::simple(""), nodes[from], nodes[to]));
    // The library places the boxes and routes the arrows. Its own drawing, in a font of no fixed width, is dropped.
    graph.do_it(false, false, false, &mut SVGWriter::new());

    let mut canvas = Canvas::default();
    for (&node, (lines, fill)) in nodes.iter().zip(&diagram.boxes) {
        let (corner, opposite) = graph.pos(node).bbox(false);
        canvas.rectangle(corner, opposite.sub(corner), fill, &lines.join("\n"));
        for (row, line) in lines.iter().enumerate() {
            canvas.text(Point::new(graph.pos(node).center().x, corner.y + (row as f64 + 0.75) * LINE), "middle", line);
        }
        for &first in graph.succ(node) {
            let onward = |&at: &_| graph.is_connector(at).then(|| graph.succ(at).first().copied()).flatten();
            let mut route = vec![Point::new(graph.pos(node).center().x, opposite.y)];
            for at in std::iter::successors(Some(first), onward) {
                let center = graph.pos(at).center();
                if graph.is_connector(at) {
                    route.extend([-1.25, 1.25].map(|lines| center.add(Point::new(0.0, lines * LINE))));
                } else {
                    route.push(Point::new(center.x, graph.pos(at).bbox(false).0.y));
                }
            }
            canvas.arrow(&route);
        }
    }
    canvas
}

/// Bytes run across and launches down, so buffers that lie one above another share their bytes.
fn draw_arena(schedule: &Schedule, program: &Program, graph_height: f64) -> Canvas {
    let (mut canvas, residents) = (Canvas::default(), residents(schedule, program));
    if residents.is_empty() {
        return canvas;
    }
    let (left, top, count) = (2.0 * MARGIN, MARGIN, program.launches.len());
    let row = ((graph_height - top) / count as f64).clamp(1.25 * LINE, 4.0 * LINE);
    let across = |bytes: usize| ARENA_WIDTH * bytes as f64 / schedule.memory.workspace as f64;
    canvas.text(Point::new(left, 0.0), "start", "arena, by launch");
    canvas.text(Point::new(left + ARENA_WIDTH, 0.0), "end", &Bytes(schedule.memory.workspace).to_string());
    canvas.rectangle(Point::new(left, top), Point::new(ARENA_WIDTH, row * count as f64), "#fafafa", "free");
    for at in 0..count {
        canvas.text(Point::new(left - 6.0, top + (at as f64 + 0.5) * row), "end", &at.to_string());
    }
    for resident @ &Resident { id, buffer, offset, ref launches, is_scratch } in &residents {
        let corner = Point::new(left + across(offset), top + row * launches.start as f64);
        let size = Point::new(across(buffer.bytes()).max(1.0), row * launches.len() as f64);
        let name = printable(&buffer_name(schedule, id));
        let title = format!("{name} {}, {} at {offset}", resident.contents(), Bytes(buffer.bytes()));
        canvas.rectangle(corner, size, if is_scratch { "#dddddd" } else { FILLS[id.0 % FILLS.len()] }, &title);
        let room = (size.x / CHARACTER) as usize;
        if room > 3 {
            canvas.text(corner.add(size.scale(0.5)), "middle", &shorten(&name, room - 1));
        }
    }
    canvas
}

/// SVG elements, and the corner beyond them all.
struct Canvas {
    body: String,
    extent: Point,
}

impl Default for Canvas {
    fn default() -> Self {
        Self { body: String::new(), extent: Point::zero() }
    }
}

impl Canvas {
    fn add(&mut self, element: &str, reach: Point) {
        self.body.extend([element, "\n"]);
        self.extent = Point::new(self.extent.x.max(reach.x), self.extent.y.max(reach.y));
    }

    fn insert(&mut self, at: Point, other: &Self) {
        let group = format!("<g transform=\"translate({:.1} {:.1})\">\n{}</g>", at.x, at.y, other.body);
        self.add(&group, at.add(other.extent));
    }

    /// One line, centred on `at` from top to bottom.
    fn text(&mut self, at: Point, anchor: &str, text: &str) {
        let width = if anchor == "start" { text.chars().count() as f64 * CHARACTER } else { 0.0 };
        let element =
            format!(r#"<text x="{:.1}" y="{:.1}" text-anchor="{anchor}">{}</text>"#, at.x, at.y + 4.0, escape(text));
        self.add(&element, at.add(Point::new(width, 0.0)));
    }

    fn rectangle(&mut self, at: Point, size: Point, fill: &str, title: &str) {
        let place = format!(r#"x="{:.1}" y="{:.1}" width="{:.1}" height="{:.1}""#, at.x, at.y, size.x, size.y);
        let style = format!(r##"rx="2" fill="{fill}" stroke="#555" stroke-width="0.6""##);
        self.add(&format!("<rect {place} {style}><title>{}</title></rect>", escape(title)), at.add(size));
    }

    /// A curve that passes each point going straight down, so that it turns only between the rows of boxes.
    fn arrow(&mut self, route: &[Point]) {
        let mut path = format!("M{:.1},{:.1}", route[0].x, route[0].y);
        for (from, to) in route.iter().zip(&route[1..]) {
            path += &format!(" C{:.1},{:.1} {:.1},{:.1} {:.1},{:.1}", from.x, to.y - 8.0, to.x, from.y, to.x, to.y);
        }
        let reach = Point::new(route.iter().map(|point| point.x).fold(0.0, f64::max), 0.0);
        self.add(&format!(r##"<path d="{path}" fill="none" stroke="#555" marker-end="url(#head)"/>"##), reach);
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
