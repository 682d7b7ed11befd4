//! A timeline as SVG.

use std::fmt;

use crate::timeline::Timeline;

const LEFT: i64 = 70;
const WIDTH: i64 = 670;
const TOP: i64 = 34;
const ROW: i64 = 14;
const STYLE: &str = "text{font:13px sans-serif;fill:#222}.before{fill:#9db8d2}.after{fill:#1f6fb2}";

pub struct Svg<'a>(pub &'a Timeline);

impl fmt::Display for Svg<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(timeline) = self;
        let x = |at| LEFT + timeline.place(at, WIDTH);
        let peers = TOP + ROW * (timeline.rows.len() as i64 + 1);
        let (width, height) = (LEFT + WIDTH + 20, peers + 56);
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">"#
        )?;
        writeln!(f, r#"<style>{STYLE}</style><rect width="100%" height="100%" fill="white"/>"#)?;
        for (row, y) in timeline.rows.iter().zip((TOP..).step_by(ROW as usize)) {
            for job in row {
                let class = if job.end > 0 { "after" } else { "before" };
                bar(f, class, x(job.start), y, x(job.end) - x(job.start) - 1)?;
            }
        }
        timeline.done_by_peers.iter().try_for_each(|&at| bar(f, "before", x(at), peers, 2))?;
        let exit = format!("exit 0, after {} ms", timeline.exit / 1_000);
        for (at, name) in [(0, "SIGTERM"), (timeline.exit, &exit)] {
            writeln!(f, r#"<path d="M{} 12V{}" stroke="crimson"/>"#, x(at), peers + ROW + 4)?;
            text(f, x(at) + 5, 24, name)?;
        }
        text(f, 12, TOP + 10, "worker")?;
        text(f, 12, peers + 10, "peers")?;
        text(f, LEFT, height - 14, &timeline.caption())?;
        writeln!(f, "</svg>")
    }
}

fn bar(f: &mut fmt::Formatter<'_>, class: &str, x: i64, y: i64, width: i64) -> fmt::Result {
    let width = width.max(1);
    writeln!(f, r#"<rect class="{class}" x="{x}" y="{y}" width="{width}" height="10"/>"#)
}

fn text(f: &mut fmt::Formatter<'_>, x: i64, y: i64, words: &str) -> fmt::Result {
    writeln!(f, r#"<text x="{x}" y="{y}">{words}</text>"#)
}
