import { classNameOf, hasMethod, isInstanceOf, unsupported } from './internals.js'

const KINDS = ['controllers', 'providers', 'injectables', 'middlewares'] as const

interface InstanceWrapper {
  name?: unknown
  instance?: unknown
  isTransient?: boolean
  getStaticTransientInstances(): ({ instance?: unknown } | undefined)[]
}

type NestModule = Record<(typeof KINDS)[number], Map<unknown, InstanceWrapper>>

/** The instances that Nest has created for an app. Each call reads Nest's ModulesContainer afresh. */
export class Providers {
  readonly #modules: Map<string, NestModule>

  constructor(app: object) {
    const container = Reflect.get(app, 'container')
    if (!hasMethod(container, 'getModules')) throw unsupported('@nestjs/core', 'the app has no container of modules')
    this.#modules = container.getModules()
    for (const module of this.#modules.values()) {
      const missing = KINDS.find((kind) => !hasMethod(module[kind], 'values'))
      if (missing) throw unsupported('@nestjs/core', `its modules do not list their ${missing}`)
    }
  }

  /**
   * Maps each instance to its class name, in the order of Nest's own discovery. A plain object is named by its token.
   */
  named(): Map<object, string> {
    const found = new Map<object, string>()
    for (const wrapper of this.#wrappers()) {
      for (const host of wrapper.isTransient ? wrapper.getStaticTransientInstances() : [wrapper]) {
        const instance = host?.instance
        if (typeof instance !== 'object' || instance === null || found.has(instance)) continue
        const className = classNameOf(instance)
        found.set(instance, className === 'Object' ? String(wrapper.name) : className)
      }
    }
    return found
  }

  all(): object[] {
    return [...this.named().keys()]
  }

  ofClass<Instance extends object>(className: string): Instance[] {
    return this.all().filter((instance): instance is Instance => isInstanceOf(instance, className))
  }

  *#wrappers(): Iterable<InstanceWrapper> {
    for (const kind of KINDS) {
      for (const module of this.#modules.values()) yield* module[kind].values()
    }
  }
}
