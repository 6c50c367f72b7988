import { plural } from '../../common/text.js'
import { failureOf } from '../outcomes.js'
import { sessionName } from '../plan.js'
import type { Evidence, SessionSummary } from '../result.js'
import { NO_CODE } from '../sessions/close-codes.js'
import type { DrillTimeline, RequestFacts, SessionFacts } from '../timeline.js'
import { FINDINGS } from './catalog/index.js'
import type { DiagnosisInput } from './causes.js'
import { handshakesOn, type JudgedSession, judgePath } from './session-results.js'

const isOpenAt = (time: number) => (session: SessionFacts) => session.openedAt <= time && session.endedAt >= time

function codesOf(sessions: readonly SessionFacts[]): number[] {
  return [...new Set(sessions.flatMap(({ code }) => code ?? []))].sort((a, b) => a - b)
}

export function summarizeSessions(timeline: DrillTimeline, input: DiagnosisInput): SessionSummary[] {
  return input.setup.sessions.map(({ kind, path }, line) => {
    const { sessions } = judgePath(line, timeline, input)
    const results = { goodbye: 0, noGoodbye: 0, usualError: 0, killed: 0, suspect: 0, left: 0 }
    const closeCodes: Record<number, number> = {}
    for (const session of sessions) {
      results[session.result]++
      if (session.code !== undefined) closeCodes[session.code] = (closeCodes[session.code] ?? 0) + 1
    }
    let failedHandshakes = 0
    for (const request of handshakesOn(line, timeline, input)) {
      if (failureOf(request) || request.status >= 400) failedHandshakes++
    }
    const { goodbye, noGoodbye, usualError, suspect, killed, left } = results
    const ends = { goodbye, noGoodbye: noGoodbye + suspect, usualError, killed, openAtEnd: left }
    return { kind, path, opened: sessions.length, ...ends, closeCodes, failedHandshakes }
  })
}

export function observeSessions(timeline: DrillTimeline, input: DiagnosisInput) {
  const { setup, counts } = input
  const all = setup.sessions.flatMap((_, line) => judgePath(line, timeline, input).sessions)
  if (!all.some(({ result }) => result === 'noGoodbye')) return []
  const lost = all
    .filter(({ result }) => result === 'noGoodbye' || result === 'suspect')
    .sort((a, b) => a.endedAt - b.endedAt)
  const byReplica = new Map<number, Evidence>()
  let undisturbed = 0
  for (const { replica, endedAt } of lost) {
    const after = endedAt - (counts.traffic.get(replica)?.disturbedAt ?? counts.baselineEnd)
    if (after < 0) undisturbed++
    // Sessions are in order of ending, so the first time that is found is the earliest.
    const share = {
      ...(replica !== 0 && { replica }),
      count: 0,
      ...(after >= 0 && { after }),
      ...byReplica.get(replica),
    }
    byReplica.set(replica, { ...share, count: share.count + 1 })
  }
  const paths = setup.sessions.map((path, line) => {
    const onPath = lost.filter((session) => session.line === line)
    const endedWith = (wanted: SessionFacts['ending']) => onPath.filter(({ ending }) => ending === wanted).length
    return {
      ...path,
      count: onPath.length,
      midEvent: endedWith('mid-event'),
      errors: endedWith('error'),
      codes: codesOf(onPath),
    }
  })
  const message = FINDINGS['no-goodbye'].message({ paths: paths.filter(({ count }) => count > 0), undisturbed })
  const evidence = [...byReplica].sort(([a], [b]) => a - b).map(([, share]) => share)
  return [{ id: 'no-goodbye', severity: 'error', message, evidence } as const]
}

/** Lists the reasons why a run with no error still proves too little about its sessions. */
export function inconclusiveSessionReasons(timeline: DrillTimeline, input: DiagnosisInput): string[] {
  return input.setup.sessions.flatMap((path, line) => {
    const { sessions, refused } = judgePath(line, timeline, input)
    const name = sessionName(path)
    if (refused.length > 0) return describeRefusals(name, `--${path.kind}`, refused)
    if (sessions.length > 0) return whyInconclusive(name, sessions, timeline, input) ?? []
    const [first] = handshakesOn(line, timeline, input)
    return `The ${name} never gave a session${whyNoSession(`--${path.kind}`, first)}`
  })
}

function describeRefusals(name: string, flag: string, refused: readonly SessionFacts[]): string {
  const codes = codesOf(refused).filter((code) => code !== NO_CODE)
  const how = codes.length > 0 ? `, with close code ${codes.join(', ')}` : ''
  return `Sessions on the ${name} did not stay open: the service ended ${refused.length} with nothing being stopped${how}. Give any credentials with --header, or give ${flag} a path whose sessions stay open.`
}

function whyNoSession(flag: string, handshake: RequestFacts | undefined): string {
  if (handshake?.ending === 'timeout') {
    return `: no answer began in time. Check ${flag}, have the service send its headers at once, or raise --timeout.`
  }
  const answer = handshake?.status ? `: it answered ${handshake.status}` : ''
  const type = handshake?.unexpected === 'type' ? ' with a Content-Type other than text/event-stream' : ''
  return `${answer}${type}. Check the path of ${flag}, and give any credentials with --header.`
}

function whyInconclusive(
  name: string,
  all: readonly JudgedSession[],
  { replicas, deploy }: DrillTimeline,
  input: DiagnosisInput,
) {
  // A session that ended with the path's usual error says nothing of how a stop would have ended it.
  const sessions = all.filter(({ result }) => result !== 'usualError')
  const codes = codesOf(all.filter(({ result }) => result === 'usualError'))
  const met = (id: number, time: number) => sessions.filter(isOpenAt(time)).some(({ replica }) => replica === id)
  const advice =
    codes.length > 0
      ? `Those that the service closed with code ${codes.join(', ')} do not count. Give any credentials with --header, or raise --sessions.`
      : 'Raise --sessions, or give a path whose sessions stay open.'
  const missed = [...input.stops].filter(([id, { signalled }]) => !met(id, signalled)).map(([id]) => id)
  if (missed.length > 0)
    return `No session on the ${name} was open at the stop of replica ${missed.join(', ')}. ${advice}`
  // Sessions gather on the replicas that were spared, so a later kill may well find none.
  const kills = replicas.flatMap(({ id, at }) => (at.crashed === undefined ? [] : met(id, at.crashed)))
  if (kills.length > 0 && !kills.includes(true)) return `No session on the ${name} was open at any kill. ${advice}`
  if (deploy) {
    const before = sessions.filter(isOpenAt(deploy.began))
    const staying = before.filter(({ ending }) => ending === 'left').length
    if (before.length === 0) return `No session on the ${name} was open when the deploy began. ${advice}`
    if (staying > 0) {
      return `${plural(staying, 'session')} on the ${name} outlasted the deploy, so an old replica's goodbye is untested. Raise --settle.`
    }
  }
  const suspect = sessions.filter(({ result }) => result === 'suspect').length
  if (suspect === 0) return undefined
  return `${plural(suspect, 'session')} got no goodbye, but began only after the drill itself had fallen behind. Use a quieter machine.`
}

/** Lists the checks that a run with sessions could not make. These gaps do not change the verdict. */
export function untestedSessionChecks({ setup }: DiagnosisInput): string[] {
  if (setup.requests.length > setup.sessions.length) return []
  return ['Every request was a handshake, so ordinary routes are unproven. If there are any, add one with --request.']
}
