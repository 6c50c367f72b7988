import type { DrillFinding, DrillResult, SessionSummary } from '../result.js'
import { quotedOutput } from './digest.js'
import { type Markup, type MarkupContent, markup } from './markup.js'
import { sessionCounts, sessionTitle } from './sessions.js'
import { describeConditions, describeRehearsal, describeTarget, headline } from './wording.js'

interface JunitCase {
  readonly name: string
  readonly outcome: 'passed' | 'failure' | 'error' | 'skipped'
  readonly message: string
  readonly detail: string
}

/** CI servers show a skipped test as harmless, so an inconclusive drill is an error. */
const OUTCOMES = { pass: 'passed', fail: 'failure', inconclusive: 'error' } as const

/** Renders one test case for the verdict, one for each finding, and a skipped case for each check left unproven. */
export function junitReport(result: DrillResult): string {
  const { setup, unproven, timeline } = result
  const message = headline(result)
  const cases: JunitCase[] = [
    {
      name: `survives ${describeRehearsal(setup)}`,
      outcome: OUTCOMES[result.verdict],
      message,
      detail: [message, describeConditions(setup), ...result.sessions.map(describeSessions), ...unproven].join('\n'),
    },
    ...result.findings.map(caseOf),
    ...unproven.map((text, index): JunitCase => {
      return { name: `unproven ${index + 1}`, outcome: 'skipped', message: text, detail: text }
    }),
  ]
  const count = (wanted: JunitCase['outcome']) => cases.filter(({ outcome }) => outcome === wanted).length
  const time = (timeline.load.ended - timeline.load.began) / 1000
  const totals = markup`tests="${cases.length}" failures="${count('failure')}" errors="${count('error')}" time="${time}"`
  const output = quotedOutput(result, 40).map(({ title, lines }) => `${title}:\n${lines.join('\n')}\n`)
  return markup`<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="lameduck drill" ${totals}>
  <testsuite name="lameduck drill: ${describeTarget(setup)}" ${totals} skipped="${count('skipped')}">
${cases.map(testCase)}    <system-out>${output}</system-out>
  </testsuite>
</testsuites>
`.source
}

function describeSessions(summary: SessionSummary): string {
  const counts = sessionCounts(summary).map(({ count, label }) => `${count} ${label}`)
  return `${sessionTitle(summary)}: ${counts.join(', ')}.`
}

function caseOf({ id, severity, message, fix }: DrillFinding): JunitCase {
  const outcome = severity === 'error' ? 'failure' : 'passed'
  return { name: id, outcome, message, detail: `${severity}: ${message}\nFix: ${fix}` }
}

function testCase({ name, outcome, message, detail }: JunitCase): Markup {
  const body: MarkupContent =
    outcome === 'passed'
      ? markup`<system-out>${detail}</system-out>`
      : markup`<${outcome} message="${message}">${detail}</${outcome}>`
  return markup`    <testcase classname="lameduck.drill" name="${name}">${body}</testcase>\n`
}
