import type { Component, ComponentContext } from './component.js'
import type { NamedWork } from './report.js'

export type MemberHook = 'start' | 'announce' | 'finish' | 'refuse' | 'abort' | 'cut' | 'flush' | 'close' | 'exit'

/** A component or an `onClose` step, under a name that is unique in its lifecycle. */
export class Member {
  name: string
  readonly component: Component
  readonly context: ComponentContext
  /**
   * Whether the timer of the member's deadline keeps the process alive. It is false for a step that waits for the event
   * loop to run empty.
   */
  holdsProcess = true
  readonly #called = new Set<MemberHook>()

  constructor(name: string, component: Component, context: ComponentContext) {
    this.name = name
    this.component = component
    this.context = context
  }

  /** Whether the component has this hook and it is still to be called. A data field of that name is not a hook. */
  hasUncalled(hook: MemberHook): boolean {
    return typeof this.component[hook] === 'function' && !this.#called.has(hook)
  }

  /** Calls the hook synchronously, unless it has been called before. A throw becomes a rejection. */
  async call(hook: MemberHook): Promise<void> {
    if (!this.hasUncalled(hook)) return
    this.#called.add(hook)
    await this.component[hook]?.(this.context)
  }

  isBusy(): boolean {
    for (const _ of this.component.inFlight?.() ?? []) return true
    return false
  }

  count(): number {
    return [...(this.component.inFlight?.() ?? [])].length
  }

  workInFlight(): NamedWork[] {
    return this.#countByLabel(this.component.inFlight?.() ?? [])
  }

  /** Returns what the `lost` hook reports. Without that hook, all of the member's `aborted` work counts as lost. */
  workLost(aborted: NamedWork[]): NamedWork[] {
    return typeof this.component.lost === 'function' ? this.#countByLabel(this.component.lost()) : aborted
  }

  #countByLabel(labels: Iterable<string>): NamedWork[] {
    const counts = new Map<string, number>()
    for (const label of labels) counts.set(label, (counts.get(label) ?? 0) + 1)
    return [...counts].map(([work, count]) => ({ component: this.name, work, count }))
  }
}

/** Says whether the app added a component, or lameduck found it, as the preload finds a server. */
export type ComponentOrigin = 'added' | 'found'

/** The members of one lifecycle. */
export class MemberList {
  /** Holds the components and the steps, in the order of their addition. */
  readonly all: Member[] = []
  /** Holds only the components, and not the steps. */
  readonly origins = new Map<Component, ComponentOrigin>()

  /** Appends a member, and numbers its name if another member has that name. */
  add(member: Member): void {
    const { name } = member.component
    const taken = new Set(this.all.map((other) => other.name))
    member.name = name
    for (let copy = 2; taken.has(member.name); copy++) member.name = `${name} #${copy}`
    this.all.push(member)
  }

  remove(component: Component): void {
    const index = this.all.findIndex((member) => member.component === component)
    if (this.origins.delete(component)) this.all.splice(index, 1)
  }

  /** Whether the app itself has added a component that passes this test. */
  hasAdded(matches: (component: Component) => unknown = () => true): boolean {
    return [...this.origins].some(([component, origin]) => origin === 'added' && matches(component))
  }

  /** Whether a flush, close or exit step that the app has added is still to be called. */
  hasStepsLeft(): boolean {
    return this.all
      .filter(({ component }) => this.origins.get(component) !== 'found')
      .some((member) => member.hasUncalled('flush') || member.hasUncalled('close') || member.hasUncalled('exit'))
  }
}
