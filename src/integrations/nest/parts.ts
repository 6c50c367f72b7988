import { messageOf } from '../../common/errors.js'
import type { Component, ComponentContext } from '../../lifecycle/component.js'
import { appHasRead } from '../../lifecycle/time-left.js'

type StopHook = 'announce' | 'finish' | 'refuse' | 'abort' | 'cut' | 'flush'

export type AddPart = (part: Component) => void

/**
 * Makes one component of an app and the parts that run inside it. `findParts` is called inside `life.add()`, and may go
 * on adding parts for as long as the app lives. A part that is added late gets the hooks that it has missed. Parts have
 * no `close` hook, so the app closes after every part has ended its work.
 */
export function withParts(app: Component, findParts: (add: AddPart, context: ComponentContext) => void): Component {
  const parts: Component[] = []
  const calledHooks: (StopHook | 'start')[] = []

  /** The work that was told to abort, in the parts that have no `lost` hook to judge such work themselves. */
  let aborted: string[] = []

  function* labelsOf(read: (part: Component) => Iterable<string> | undefined): Iterable<string> {
    for (const part of parts) for (const label of read(part) ?? []) yield `${part.name} ${label}`
  }

  /** Reports a failure under the part's name and does not throw, so that the other parts still get the hook. */
  async function callHook(part: Component, hook: StopHook | 'start', context: ComponentContext): Promise<void> {
    try {
      await part[hook]?.(context)
    } catch (cause) {
      context.fail(new Error(`${part.name}: ${messageOf(cause)}`, { cause }))
    }
  }

  const callOnAll = (hook: StopHook | 'start') => async (context: ComponentContext) => {
    calledHooks.push(hook)
    const results = parts.map((part) => callHook(part, hook, context))
    try {
      await app[hook]?.(context)
    } finally {
      await Promise.all(results)
    }
  }

  return {
    ...app,
    get serves() {
      return [app, ...parts].some((each) => each.serves)
    },
    attach(context) {
      findParts((part) => {
        part.attach?.(context)
        parts.push(part)
        for (const hook of calledHooks) void callHook(part, hook, context)
      }, context)
      app.attach?.(context)
    },
    start: callOnAll('start'),
    announce: callOnAll('announce'),
    finish: callOnAll('finish'),
    refuse: callOnAll('refuse'),
    abort(context) {
      if (appHasRead(context.aborting)) aborted = [...labelsOf((part) => (part.lost ? [] : part.inFlight?.()))]
      return callOnAll('abort')(context)
    },
    lost: () => [...aborted, ...labelsOf((part) => part.lost?.()), ...(app.lost?.() ?? [])],
    cut: callOnAll('cut'),
    flush: callOnAll('flush'),
    *inFlight() {
      yield* labelsOf((part) => part.inFlight?.())
      yield* app.inFlight?.() ?? []
    },
    stats() {
      const stats = { ...app.stats?.() }
      for (const part of parts) {
        for (const [key, count] of Object.entries(part.stats?.() ?? {})) {
          stats[`${part.name} ${key}`] = (stats[`${part.name} ${key}`] ?? 0) + count
        }
      }
      return stats
    },
  }
}
