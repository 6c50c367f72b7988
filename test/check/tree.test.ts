import { test } from 'vitest'
import { parseDocuments } from '../../src/check/files/documents.js'
import { terraformRoots } from '../../src/check/files/hcl/modules.js'
import { merge } from '../../src/check/readers/kubernetes/patch.js'
import { repositoryOf } from './support.js'

test('a patched document keeps the position at which each value was written', (t) => {
  const repository = repositoryOf(t, {
    'base.yaml': 'shared: &shared { replicas: 2 }\nspec:\n  <<: *shared\n  grace: 30\n  paused: true\n',
    'patch.json': '{\n  "spec": { "grace": 45, "paused": null }\n}\n',
  })
  const spec = merge(repository.documents('base.yaml')[0], repository.documents('patch.json')[0]).get('spec')
  t.expect(spec.entries().map(([key, { position }]) => [key, position])).toEqual([
    ['grace', { file: 'patch.json', line: 2, column: 13 }],
    ['replicas', { file: 'base.yaml', line: 1, column: 19 }],
  ])
  t.expect(spec.get('grace').at).toStrictEqual({ file: 'patch.json', line: 2 })
})

test('an evaluated value keeps the position of the expression that gave it', (t) => {
  const repository = repositoryOf(t, {
    'main.tf': 'resource "a" "b" {\n  timeout = local.stop\n}\n',
    'locals.tf': 'locals {\n  stop = 40\n}\n',
  })
  const body = terraformRoots(['main.tf', 'locals.tf'], repository)[0][0].body()
  t.expect(body.get('timeout').position).toEqual({ file: 'locals.tf', line: 2, column: 10 })
  t.expect([body.get('Timeout').exists, body.getAnyCase('Timeout').text]).toEqual([false, '40'])
})

test('a value has no column where it would not be the column in the file', (t) => {
  const [outer] = repositoryOf(t, { 'map.yaml': 'data:\n  app.yaml: |\n    port: 80\n' }).documents('map.yaml')
  const { text, textAt } = outer.get('data', 'app.yaml')
  t.expect(parseDocuments(text, textAt).items[0].get('port').position).toEqual({ file: 'map.yaml', line: 3 })
  const rendered = outer.relocate((line) => ({ file: 'template.yaml', line: line + 10 }))
  t.expect(rendered.get('data', 'app.yaml').position).toEqual({ file: 'template.yaml', line: 12 })
})
