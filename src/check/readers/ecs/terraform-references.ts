import { groupBy } from '../../collections.js'
import type { Tree } from '../../files/tree.js'

/** The index of a resource or a module with `count` or `for_each`, as in `[0]` and `["api"]`. */
const INDEX = /\[(?:\d+|"(?:[^"\\]|\\.)*")\]/g
const MODULE_STEP = new RegExp(`module\\.([\\w-]+)(${INDEX.source})?\\.`, 'gy')
const OUTPUT = new RegExp(`^(module\\.[\\w-]+(?:${INDEX.source})?\\.)([\\w-]+)$`)
const VARIABLE = /^var\.([\w-]+)$/

/** One instance of a module. */
interface ModuleInstance {
  /** The prefix of every address in the instance, as in `module.app["api"].`. */
  readonly prefix: string
  readonly module: Tree
  readonly call?: { readonly inputs: Tree; readonly index: string; readonly caller: ModuleInstance }
}

/** A resource's settings as they were written. */
export interface ResourceConfiguration {
  readonly expressions: Tree
  /** Returns the addresses of the resources that one of the `expressions` is computed from. */
  resolve(expression: Tree): string[]
}

/**
 * Follows the references in a plan's configuration to the given resources, through variables and outputs. A plan holds
 * neither locals nor dynamic blocks, so a reference through either cannot be followed.
 */
export function configurationOf(
  rootModule: Tree,
  addresses: readonly string[],
): (address: string) => ResourceConfiguration {
  const known = new Set(addresses)
  const byBlock = groupBy(addresses, (address) => address.replace(INDEX, ''))

  function scopeOf(address: string): ModuleInstance {
    let scope: ModuleInstance = { prefix: '', module: rootModule }
    for (const [step, name = '', index = ''] of address.matchAll(MODULE_STEP)) {
      const call = scope.module.get('module_calls', name)
      const inputs = call.get('expressions')
      scope = { prefix: scope.prefix + step, module: call.get('module'), call: { inputs, index, caller: scope } }
    }
    return scope
  }

  /** A reference to a block with several instances names none of them, unless it has an index. */
  function instanceAt(reference: string): string | undefined {
    if (known.has(reference)) return reference
    const instances = byBlock.get(reference.replace(INDEX, '')) ?? []
    const [only, another] = instances.filter((each) => each.startsWith(`${reference}[`))
    return another ? undefined : only
  }

  /** `index` is the instance key of the resource or module call in which the expression is written. */
  function follow(expression: Tree, scope: ModuleInstance, index: string, seen: Set<string>): string[] {
    const references = expression.get('references').items()
    // Of `block[each.key].arn`, a plan keeps only two references: the block and `each.key`.
    const isByKey = references.length === 2 && references[1]?.text === 'each.key'
    return references.flatMap(({ text = '' }) => {
      const address = scope.prefix + text
      if (seen.has(address)) return []
      seen.add(address)
      const [, variable] = VARIABLE.exec(text) ?? []
      const { call } = scope
      if (variable && call) return follow(call.inputs.get(variable), call.caller, call.index, seen)
      const [, step, output = ''] = OUTPUT.exec(text) ?? []
      if (!step) return instanceAt(isByKey && known.has(address + index) ? address + index : address) ?? []
      const child = scopeOf(scope.prefix + step)
      return follow(child.module.get('outputs', output, 'expression'), child, '', seen)
    })
  }

  return (address) => {
    const scope = scopeOf(address)
    const [, block, index = ''] = /^([^[]*)(.*)$/s.exec(address.slice(scope.prefix.length)) ?? []
    const blocks = scope.module.get('resources').items()
    return {
      expressions: (blocks.find((each) => each.get('address').text === block) ?? scope.module).get('expressions'),
      resolve: (expression) => [...new Set(follow(expression, scope, index, new Set()))],
    }
  }
}
