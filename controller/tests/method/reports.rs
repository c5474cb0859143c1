//! The reports as their readers' programs see them.

use std::{fs, path::Path, process::Command};

use crate::{KILL, SOUND, Toy, assert_verdict, run, support::TestDir};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

/// What `script` returns when Chromium has laid the page out. It runs in a frame's parent, since the
/// page itself allows no script.
pub fn in_chromium(page: &Path, script: &str) -> String {
    let (profile, parent) = (tempfile::TempDir::new().unwrap(), page.with_file_name("parent.html"));
    let onload =
        format!("document.title = JSON.stringify((page => {script})(this.contentDocument))");
    fs::write(
        &parent,
        format!("<iframe width=1280 height=900 src=report.html onload=\"{onload}\"></iframe>"),
    )
    .unwrap();
    // In a network namespace of its own, it can reach nothing.
    let browser = Command::new("unshare")
        .args("--net chromium --headless --no-sandbox --disable-gpu --allow-file-access-from-files --dump-dom".split(' '))
        .args([format!("--user-data-dir={}", profile.path().display()), format!("file://{}", parent.display())])
        .output()
        .unwrap();
    let document = String::from_utf8_lossy(&browser.stdout);
    let title = document.split_once("<title>").and_then(|(_, rest)| rest.split_once("</title>"));
    title.unwrap_or_else(|| panic!("{browser:?}")).0.into()
}

#[test]
#[ignore = "needs root"]
fn text_from_the_system_and_the_plan_stays_text_in_every_report() {
    let dir = TestDir::new();
    let more = format!("fault = [{KILL}]\noracle = [{{ kind = 'log', forbid = 'panicked' }}]");
    let plan = Toy { server: "panicking", more: &more, ..SOUND }.plan();
    let plan = format!(
        "title = '</title>{MARKUP}'\n{}",
        plan.replace("name = 'toy'", &format!("name = '\"{MARKUP}'"))
    );
    assert_verdict(&run(&dir, &plan, &[]), "FAIL-reproducible", "forbidden-log-line");

    let script = "[page.querySelector('h1').innerText.slice(0, 5), page.querySelectorAll('img, script, link').length, \
        page.querySelector('pre').innerText.includes('onerror'), page.documentElement.scrollWidth <= 1280, \
        page.querySelector('.timeline .fault text').textContent, page.querySelectorAll('.timeline svg .exit').length, \
        page.querySelector('.timeline path.ok').getBBox().width > 500]";
    let seen = in_chromium(&dir.path("out/findings/report.html"), script);
    assert_eq!(seen, r#"["FAIL:",0,true,true,"kill n1: 1 landed",1,true]"#);

    let markdown = dir.read("findings/report.md");
    let prose = String::from_iter(markdown.split("```").step_by(2));
    assert!(
        prose.contains(r"\<img")
            && !prose.replace(r"\<", "").contains('<')
            && !markdown.contains('\x1b')
    );

    let read_xml = "import sys, xml.etree.ElementTree as xml\n\
        case = xml.parse(sys.argv[1]).find('.//testcase')\nprint(case.get('name'), case[0].tag)";
    let xml = Command::new("python3")
        .args(["-c", read_xml])
        .arg(dir.path("out/findings/junit.xml"))
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&xml.stdout), format!("S1 \"{MARKUP} failure\n"));
}
