//! `session-log.md`: what ran, on what, and when.

use landfall_protocol::Probe;

use super::page::Page;
use crate::{
    base::text::{joined, precise},
    facts::{Fact, HostRecord},
    judge::JudgedSession,
};

pub fn page(session: &JudgedSession) -> Page {
    let (manifest, mut page) = (&session.session, Page::default());
    page.heading(1, "Session log");
    let version = session.version.as_deref().unwrap_or("the plan names none");
    page.bullets([
        format!("Plan: {}, with the SHA-256 {}", manifest.plan, manifest.plan_sha256),
        format!("Version under test: {version}"),
        format!("Started at {} by {}", manifest.started, manifest.operator),
        format!("Landfall {} on Linux {}", manifest.landfall, manifest.kernel),
        format!("Tier {}, first seed {}", manifest.tier, manifest.seed),
    ]);
    let programs = manifest.programs.iter().map(|build| {
        let path = build.path.as_ref().map_or("MISSING".into(), |path| path.display().to_string());
        [build.name.clone(), path, build.sha256.clone().unwrap_or_default()]
    });
    page.table(["program", "found at", "SHA-256"], programs);
    capabilities(&mut page, &manifest.capabilities);
    for HostRecord { name, agent, about, capabilities: probes } in &manifest.hosts {
        let agent = format!("{agent:?}").to_lowercase();
        let (kernel, release) = (&about.kernel, &about.release);
        page.paragraph(&format!("On {name}: Linux {kernel}, and a {agent} agent {release}."));
        capabilities(&mut page, probes);
    }

    for judged in session.leaves() {
        let tier = judged.tier.map_or("no".into(), |tier| tier.to_string());
        page.heading(2, &format!("{}: {}, {tier} budget met", judged.id, judged.verdict));
        for run in &judged.runs {
            let began = run.events.iter().find_map(|event| match &event.fact {
                Fact::Began { utc, .. } => Some(utc),
                _ => None,
            });
            page.heading(3, &format!("{}, begun at {}", run.name, joined(began, "")));
            let rows = run.events.iter().map(|it| [precise(it.at), it.fact.to_string()]);
            page.table(["time", "event"], rows);
        }
    }
    page
}

fn capabilities(page: &mut Page, probes: &[Probe]) {
    let row = |probe: &Probe| {
        let works = if probe.works { "yes" } else { "NO" };
        [probe.capability.to_string(), works.into(), probe.detail.clone()]
    };
    page.table(["capability", "works", "what was tried"], probes.iter().map(row));
}
