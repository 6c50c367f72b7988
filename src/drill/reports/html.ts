import { plural } from '../../common/text.js'
import type { DrillFinding, DrillResult, SessionSummary, StopSummary } from '../result.js'
import { describeCrashes, mostRelevant, quotedOutput } from './digest.js'
import { type Markup, type MarkupContent, markup } from './markup.js'
import { plot } from './plot.js'
import { sessionCounts, sessionTitle } from './sessions.js'
import { STYLESHEET } from './stylesheet.js'
import {
  brief,
  describeConditions,
  describeEffect,
  describeExit,
  describeOutcome,
  describeRehearsal,
  describeTarget,
  failureCounts,
  headline,
  latency,
  MILESTONES,
  offset,
} from './wording.js'

const MAX_STOPS_SHOWN = 50

/** Renders one self-contained page, which loads no resource and runs no script. */
export function htmlReport(result: DrillResult): string {
  const { setup, verdict } = result
  const outcome = describeOutcome(result)
  const quotes = quotedOutput(result, 40)
  return markup`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${headline(result)} lameduck drill</title>
<style>${STYLESHEET}</style>
</head>
<body>
<header>
<p>lameduck drill: ${describeRehearsal(setup)} of <code>${describeTarget(setup)}</code></p>
<h1><span class="badge ${verdict}">${verdict}</span> ${outcome.charAt(0).toUpperCase()}${outcome.slice(1)}</h1>
<p>${describeConditions(setup)}</p>
</header>
<main>
${totals(result)}
<div class="card">${plot(result)}</div>
${section('Findings', result.findings.map(findingCard))}
${section('Not proven', sentences(result.unproven))}
${result.sessions.map((summary) => section(sessionTitle(summary), [sessionCard(summary)]))}
${section('Stops, timed from each signal', stopTable(result))}
${section('Crashes', sentences(result.crashes.length > 0 ? describeCrashes(result) : []))}
${section('Effects', effectCards(result))}
${quotes.map(({ title, lines }) => section(title, [markup`<pre class="card">${lines.join('\n')}</pre>`]))}
</main>
</body>
</html>
`.source
}

function section(title: string, cards: Markup[]): MarkupContent {
  return cards.length > 0 && markup`<section><h2>${title}</h2>${cards}</section>`
}

function sentences(texts: readonly string[]): Markup[] {
  return texts.length > 0 ? [markup`<div class="card">${texts.map((text) => markup`<p>${text}</p>`)}</div>`] : []
}

function total(label: string, value: number | string, countsLosses = false): Markup {
  return markup`<div class="${countsLosses && value !== 0 && 'error'}"><dt>${label}</dt><dd>${value}</dd></div>`
}

function sessionCard(summary: SessionSummary): Markup {
  const counts = sessionCounts(summary).map(({ label, count, isLoss }) => total(label, count, isLoss))
  return markup`<dl class="card">${counts}</dl>`
}

function totals(result: DrillResult): Markup {
  const { requests, retries, clientErrors, effects, p99 } = result
  return markup`<dl>${[
    total('sent', requests.sent),
    total('ok', requests.ok),
    clientErrors > 0 && total('of them 4xx', clientErrors),
    total('failed', requests.failed, true),
    failureCounts(result).map(([label, count]) => total(label, count)),
    retries > 0 && total('retried', retries),
    result.timeline.effects && [
      total('acknowledged', effects.acknowledged),
      total('effects lost', effects.lost, true),
      total('duplicated', effects.duplicated, true),
    ],
    total('p99 before', latency(p99.before)),
    total('p99 during', latency(p99.during)),
  ]}</dl>`
}

function findingCard({ id, severity, message, fix }: DrillFinding): Markup {
  return markup`<article class="card ${severity}"><h3><span class="badge">${severity}</span> ${id}</h3>
<p>${message}</p><p><b>Fix:</b> ${fix}</p></article>`
}

function stopTable(result: DrillResult): Markup[] {
  const stops = mostRelevant(result, result.stops, MAX_STOPS_SHOWN)
  if (stops.length === 0) return []
  const omitted = result.stops.length - stops.length
  const labels = ['replica', 'end', 'in flight', 'sent later', 'failed', ...MILESTONES.map(([label]) => label)]
  return [
    markup`<div class="card"><table><tr>${labels.map((label) => markup`<th>${label}</th>`)}</tr>
${stops.map(stopRow)}</table>${omitted > 0 && markup`<p class="more">And ${plural(omitted, 'more stop')}.</p>`}</div>`,
  ]
}

function stopRow(stop: StopSummary): Markup {
  const { replica, inFlight, late, failed } = stop
  const times = MILESTONES.map(([, timeIn]) => timeIn(stop)).map((time) => (time === undefined ? '-' : offset(time)))
  const cells = (values: (string | number)[]) => values.map((value) => markup`<td>${value}</td>`)
  return markup`<tr>${cells([replica.id, describeExit(replica), inFlight, late])}
<td class="${failed > 0 && 'error'}">${failed}</td>${cells(times)}</tr>`
}

function effectCards({ timeline }: DrillResult): Markup[] {
  return (timeline.effects?.commands ?? []).map((effect) => {
    const tone = effect.lost.count + effect.duplicated.count > 0 ? 'error' : 'pass'
    return markup`<article class="card ${tone}"><h3><code>${brief(effect.command)}</code></h3>
<p>${describeEffect(effect).join('\n')}</p></article>`
  })
}
