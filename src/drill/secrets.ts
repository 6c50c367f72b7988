// Keeps secrets out of everything that the drill prints. secrets/find.ts collects the secret values from the plan, and
// secrets/redactor.ts replaces them in any text.

import { type DrillPlan, modeOf, requestLines } from './plan.js'
import type { Setup } from './result.js'
import { inBody, inCommand, inHeader, inInheritedVariable, inQuery, inSetting } from './secrets/find.js'
import { textsInMessage } from './secrets/protobuf.js'
import { type Redact, redactorOf } from './secrets/redactor.js'
import { mapTexts } from './target.js'

/** The fields of a plan or a timeline, at any depth, that hold a path with its query. */
const PATH_FIELDS = ['path', 'ready', 'live', 'readyPath', 'livePath']
/** The fields that hold text from the user or the service. All other fields hold the drill's own words. */
const TEXT_FIELDS = [...PATH_FIELDS, 'command', 'effects', 'output', 'reason', 'message', 'text', 'texts']

export function redactorFor(plan: DrillPlan): Redact {
  const commands = [...plan.effects]
  const paths: string[] = []
  mapTexts(plan.target, collectIn(commands))
  mapFields({ ...plan, env: {} }, PATH_FIELDS, collectIn(paths))
  const variables = Object.entries(plan.env).filter(([name]) => !name.startsWith('LAMEDUCK_'))
  return redactorOf([
    ...plan.headers.flatMap(([name, value]) => inHeader(name, value)),
    ...paths.flatMap(inQuery),
    ...inBody(plan.body ?? ''),
    ...(plan.protocol === 'grpc' ? textsInMessage(plan.body ?? '') : []).flatMap(inBody),
    ...variables.flatMap(([name, value = '']) => inSetting(name, value)),
    ...Object.entries(process.env).flatMap(([name, value = '']) => inInheritedVariable(name, value)),
    ...inCommand(commands.join(' ')),
  ])
}

export function setupOf(plan: DrillPlan): Setup {
  const redact = redactorFor(plan)
  const { env: _env, body: _body, headers, target, ...shown } = plan
  return {
    ...withoutSecrets({ ...shown, requests: requestLines(plan) }, redact),
    mode: modeOf(plan),
    headerNames: headers.map(([name]) => name),
    target: mapTexts(target, redact),
    expect: { ...plan.expect, texts: plan.expect.texts.map(redact) },
  }
}

export function withoutSecrets<Facts>(facts: Facts, redact: Redact): Facts {
  return mapFields(facts, TEXT_FIELDS, redact) as Facts
}

/** Redacts a URL or a path for an error message. A refused value is in no plan, so `redactorFor` cannot cover it. */
export function withoutQueryOrUser(url: string): string {
  return url.replace(/\?.*/s, '?***').replace(/:\/\/.*@/s, '://***@')
}

function collectIn(texts: string[]): (text: string) => string {
  return (text) => {
    texts.push(text)
    return text
  }
}

/**
 * Copies `value`, passing the strings in `fields` through `change`. A class's instance, such as the log, is not copied.
 */
function mapFields(value: unknown, fields: string[], change: (text: string) => string, field = ''): unknown {
  if (typeof value === 'string') return fields.includes(field) ? change(value) : value
  if (Array.isArray(value)) return value.map((item) => mapFields(item, fields, change, field))
  if (!value || Object.getPrototypeOf(value) !== Object.prototype || Symbol.iterator in Object(value)) return value
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, mapFields(item, fields, change, key)]))
}
