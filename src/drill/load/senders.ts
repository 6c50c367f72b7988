import { statusOf } from '../outcomes.js'
import { type DrillPlan, ID, type RequestLine } from '../plan.js'
import { runShell } from '../shell.js'
import type { LoadSender } from './load.js'
import { PROTOCOLS } from './protocols.js'
import type { RequestOutcome, Router } from './router.js'

/** Each open request may hold a socket. */
const MAX_OPEN_REQUESTS = 10_000

const bodyOf = ({ method }: RequestLine, plan: DrillPlan) =>
  method === 'GET' || method === 'HEAD' ? undefined : plan.body

export function carriesId(line: RequestLine, plan: DrillPlan): boolean {
  const texts = [line.path, bodyOf(line, plan), ...plan.headers.map(([, value]) => value)]
  return texts.some((text) => text?.includes(ID))
}

function checkStatus(outcome: RequestOutcome, { expect: { statuses } }: DrillPlan): RequestOutcome {
  return statuses.length === 0 || statuses.includes(statusOf(outcome)) ? outcome : { ...outcome, unexpected: 'status' }
}

export function httpSender(plan: DrillPlan, router: Router): LoadSender {
  const anyCarriesId = plan.requests.some((line) => carriesId(line, plan))
  const lines = plan.requests.map((line) => {
    const body = bodyOf(line, plan)
    const headers: Record<string, string> = {
      'user-agent': 'lameduck-drill',
      ...(body !== undefined && { 'content-type': /^\s*[{[]/.test(body) ? 'application/json' : 'text/plain' }),
      ...Object.fromEntries(plan.headers.map(([name, value]) => [name.toLowerCase(), value])),
    }
    const expectedTexts = line.method === 'HEAD' ? [] : plan.expect.texts.map((text) => Buffer.from(text))
    const request = { ...line, headers, body, expectedTexts, timeout: plan.requestTimeout }
    const withId = (id: string) => ({
      ...request,
      path: line.path.replaceAll(ID, id),
      body: body?.replaceAll(ID, PROTOCOLS[plan.protocol].idInBody(id)),
      headers: Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, value.replaceAll(ID, id)])),
    })
    const hasId = carriesId(line, plan)
    const send = async (id: string) =>
      checkStatus(await router.send(hasId ? withId(id) : request, hasId || !anyCarriesId), plan)
    return { hasId, send }
  })
  return { lines, maxOpen: MAX_OPEN_REQUESTS, retries: plan.kills > 0 }
}

/** The limit is low because each run of the feed command is a process. */
const MAX_OPEN_FEEDS = 32

/** Gives workers their work by running `--feed`. Ids hold only hex digits and dashes, so they are safe in a shell. */
export function feedSender(command: string, plan: DrillPlan, signal: AbortSignal): LoadSender {
  async function send(id: string): Promise<RequestOutcome> {
    const { problem } = await runShell(command.replaceAll(ID, id), plan, { timeout: plan.requestTimeout, signal })
    const result = problem ? ({ ending: 'other', status: 0 } as const) : ({ ending: 'answered', status: 200 } as const)
    return { replica: 0, connection: 'new', reused: false, ...result }
  }
  // A retry could queue the work twice, and the workers would get the blame.
  return { lines: [{ hasId: true, send }], maxOpen: MAX_OPEN_FEEDS, retries: false }
}
