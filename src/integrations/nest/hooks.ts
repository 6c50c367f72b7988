import { messageOf } from '../../common/errors.js'
import { wrapMethod } from '../../common/wrap-method.js'
import type { Component, ComponentContext } from '../../lifecycle/component.js'
import { patch, requireMethods } from './internals.js'
import type { Providers } from './providers.js'

/** Maps each private method of a Nest app to the hook that the method calls on every provider. */
const HOOK_CALLERS = {
  callDestroyHook: 'onModuleDestroy',
  callBeforeShutdownHook: 'beforeApplicationShutdown',
  callShutdownHook: 'onApplicationShutdown',
}

/** Runs each of Nest's shutdown hooks once, whoever closes the app, and names a hook that hangs or throws. */
export class ShutdownHooks implements Component {
  readonly name = 'hook'
  readonly #providers: Providers
  readonly #context: ComponentContext
  readonly #steps = new Map<string, Promise<unknown>>()
  readonly #running = new Set<{ label: string }>()

  constructor(providers: Providers, context: ComponentContext) {
    this.#providers = providers
    this.#context = context
  }

  /**
   * Takes over the shutdown hooks of an app or of a microservice connected to it. The two share their providers, so
   * each hook must run once for both.
   */
  takeOver(app: object): void {
    // Nest's own signal handler would close the providers at once, on any signal, and then kill the process.
    requireMethods('@nestjs/core', app, 'unsubscribeFromProcessSignals')
    patch('@nestjs/core', app, 'listenToShutdownSignals', () => {})
    Reflect.get(app, 'unsubscribeFromProcessSignals').call(app)

    for (const [caller, hook] of Object.entries(HOOK_CALLERS)) {
      patch('@nestjs/core', app, caller, (run, args) =>
        this.#once(caller, () => {
          if (!this.#context.stopping.aborted) return run(...args)
          this.#watchProviders(hook)
          // A standalone microservice would not pass the signal on.
          return this.#reportFailure(hook, () => run(signalOf(this.#context)))
        }),
      )
    }
  }

  /**
   * Catches a failure of `dispose`, in which Nest closes its servers before `onApplicationShutdown`. Such a failure
   * would otherwise skip that hook, which is where databases disconnect.
   */
  watchDisposal(app: object): void {
    patch('@nestjs/core', app, 'dispose', (dispose) =>
      this.#once('dispose', () =>
        this.#context.stopping.aborted ? this.#watch('NestApplication.dispose', dispose) : dispose(),
      ),
    )
  }

  *inFlight(): Iterable<string> {
    for (const { label } of this.#running) yield label
  }

  /**
   * During the stop, a step that has begun before is joined and not repeated. Before the stop, a step runs whenever it
   * is called, as it does without lameduck.
   */
  #once(name: string, run: () => unknown): Promise<unknown> {
    const earlier = this.#context.stopping.aborted ? this.#steps.get(name) : undefined
    const step = earlier ?? Promise.resolve(run())
    this.#steps.set(name, step)
    return step
  }

  #watchProviders(hook: string): void {
    for (const [instance, name] of this.#providers.named()) {
      try {
        wrapMethod(instance, hook, (run, args) => this.#watch(`${name}.${hook}`, () => run(...args)))
      } catch {
        // A frozen provider cannot be wrapped. Nest still calls its hook, but the report cannot name the provider.
      }
    }
  }

  async #watch(label: string, run: () => unknown): Promise<void> {
    const entry = { label }
    this.#running.add(entry)
    await this.#reportFailure(label, run)
    this.#running.delete(entry)
  }

  /**
   * Records a hook's error as a failure. Nest 12 would only log it, and earlier versions would skip the remaining
   * hooks. See https://github.com/nestjs/nest/issues/17039
   */
  async #reportFailure(label: string, run: () => unknown): Promise<void> {
    try {
      await run()
    } catch (cause) {
      this.#context.fail(new Error(`${label} threw: ${messageOf(cause)}`, { cause }))
    }
  }
}

/** Returns the signal that began the stop, for Nest's hooks, or undefined if the stop had another cause. */
export function signalOf({ reason }: ComponentContext): string | undefined {
  return reason()?.startsWith('SIG') ? reason() : undefined
}
