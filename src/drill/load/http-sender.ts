import { statusOf } from '../outcomes.js'
import { ID, type Plan, type RequestLine } from '../plan.js'
import type { Sender } from './load.js'
import { PROTOCOLS } from './protocols.js'
import type { Outcome, Router } from './router.js'

/** Each open request may hold a socket. */
const MOST_OPEN = 10_000

const bodyOf = ({ method }: RequestLine, plan: Plan) => (method === 'GET' || method === 'HEAD' ? undefined : plan.body)

export function carriesId(line: RequestLine, plan: Plan): boolean {
  const texts = [line.path, bodyOf(line, plan), ...plan.headers.map(([, value]) => value)]
  return texts.some((text) => text?.includes(ID))
}

function checkStatus(outcome: Outcome, { expect: { statuses } }: Plan): Outcome {
  return statuses.length === 0 || statuses.includes(statusOf(outcome)) ? outcome : { ...outcome, unexpected: 'status' }
}

export function httpSender(plan: Plan, router: Router): Sender {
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
  return { lines, mostOpen: MOST_OPEN, retries: plan.kills > 0 }
}
