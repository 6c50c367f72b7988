import jsTokens from 'js-tokens'

const NOT_CODE = /Comment$|^WhiteSpace$|^LineTerminatorSequence$/
const STRING = /^(['"]|`[\s\S]*`$)/
const LOADER = /^(import|_*require)$/
/** These functions and modules can run a file that no import names. */
const RUNS_FILES = /^(readdir(Sync)?|createRequire)$/
const MODULE_RUNS_FILES =
  /(^|[/:-])(child_process|cluster|worker_threads|autoload|consign|globb?y?|require-(all|dir|directory))$/

/** What a JavaScript or TypeScript file does when it runs. Comments and imports of types are left out. */
export interface NodeSource {
  /** The specifiers that the file imports or requires. */
  readonly imports: readonly string[]
  /** The file may run other files too, as a computed import or a child process does. */
  readonly runsMore: boolean
  readonly namesCreateLifecycle: boolean
}

export function readSource(text: string, jsx: boolean): NodeSource {
  const code: string[] = []
  for (const { type, value } of jsTokens(text, { jsx })) if (!NOT_CODE.test(type)) code.push(value)
  const imports: string[] = []
  let runsMore = false
  let clauseStart = 0
  for (const [at, token] of code.entries()) {
    const [next = '', argument = '', end = ''] = [code[at + 1], code[at + 2], code[at + 3]]
    if (token === 'import' || token === 'export') clauseStart = at + 1
    if (token === 'import' && STRING.test(next)) imports.push(next.slice(1, -1))
    else if (token === 'from' && STRING.test(next)) {
      if (!isOnlyTypes(code.slice(clauseStart, at))) imports.push(next.slice(1, -1))
      clauseStart = at
    } else if (LOADER.test(token) && next === '(' && code[at - 1] !== 'typeof') {
      if (STRING.test(argument) && (end === ')' || end === ',')) imports.push(argument.slice(1, -1))
      else runsMore = true
    } else if (RUNS_FILES.test(token)) runsMore = true
  }
  runsMore ||= imports.some((specifier) => MODULE_RUNS_FILES.test(specifier))
  return { imports, runsMore, namesCreateLifecycle: code.includes('createLifecycle') }
}

/** Whether the tokens in front of `from` name types alone, as in `type { A }` or `{ type A, type B }`. */
function isOnlyTypes(clause: readonly string[]): boolean {
  if (clause[0] !== '{') return clause[0] === 'type' && clause.length > 1
  const names = clause.filter((token, at) => token !== '}' && (clause[at - 1] === '{' || clause[at - 1] === ','))
  return names.length > 0 && names.every((token) => token === 'type')
}
