import { useState } from "preact/hooks";
import { Button, Select } from "../shared/controls";
import { deleteWorkspace } from "./Admin";
import { call, pathOf } from "./api";
import { ROLES } from "./choices";
import { attempt, Choice, confirm, FormDialog, Input, open, useDraft } from "./forms";
import type { MemberView, WorkspaceView } from "./types";
import { type Columns, capitalised, Heading, named, PagedTable } from "./widgets";

const ABOUT =
  "Viewers open the workspace's dashboards. Developers also create their own. Owners manage everything, private instances too.";
const DEMOTION_WARNINGS: Record<string, string> = {
  viewer: "Their instances stop, and their share links end for good.",
  developer: "They can then manage only what they created. Their share links to other people's instances end for good.",
};

export function MembersPage({ workspace }: { workspace: WorkspaceView }) {
  const path = pathOf("workspaces", workspace.name, "members");
  const isOwner = workspace.role === "owner";
  const remove = (user: string) =>
    confirm("Remove", user, "Their instances stop, and their share links end for good.", () =>
      call("DELETE", `${path}/${pathOf(user)}`),
    );
  const managing: Columns<MemberView> = {
    Role: (member) => <RoleEditor key={member.role} path={path} {...member} />,
    Actions: ({ user, group_role }) =>
      group_role ? (
        <span class="muted">{capitalised(group_role)} through a group</span>
      ) : (
        <Button kind="quiet" onClick={() => remove(user)}>
          Remove
        </Button>
      ),
  };
  return (
    <>
      <Heading title="Members" about={ABOUT}>
        {/* Reload, because the cached list of workspaces would lead back to the deleted one. */}
        {isOwner && (
          <Button onClick={() => deleteWorkspace(workspace.name, () => location.replace("/"))}>Delete workspace</Button>
        )}
        {isOwner && (
          <Button kind="primary" onClick={() => open(<MemberDialog path={path} />)}>
            Add member
          </Button>
        )}
      </Heading>
      <PagedTable<MemberView>
        path={path}
        empty="There are no members."
        keyOf={({ user }) => user}
        columns={{ User: ({ user }) => user, Role: ({ role }) => capitalised(role), ...(isOwner ? managing : {}) }}
      />
    </>
  );
}

/** A choice is not saved at once, because each arrow key changes the value of a closed select. */
function RoleEditor({ path, user, role }: MemberView & { path: string }) {
  const [chosen, choose] = useState<string>(role);
  const put = () => call("PUT", `${path}/${pathOf(user)}`, { role: chosen });
  const save = () =>
    chosen === "viewer" || role === "owner"
      ? confirm("Make", `${user} a ${chosen}`, DEMOTION_WARNINGS[chosen], put, "Change role")
      : attempt(`Could not change the role of ${user}`, put());
  return (
    <div class="role">
      <Select label={`Role of ${user}`} value={chosen} choices={named(ROLES)} onChange={choose} />
      {chosen !== role && (
        <>
          <Button kind="primary" onClick={save}>
            Save
          </Button>
          <Button onClick={() => choose(role)}>Undo</Button>
        </>
      )}
    </div>
  );
}

function MemberDialog({ path }: { path: string }) {
  const [{ user, role }, bind] = useDraft({ user: "", role: "developer" });
  const add = () => call("PUT", `${path}/${pathOf(user.trim().toLowerCase())}`, { role, only_new: true });
  return (
    <FormDialog title="Add member" action="Add" onSubmit={add}>
      <Input
        label="User name"
        hint="They need an account: from an admin, or from a first single sign-on."
        required
        pattern="\s*[A-Za-z0-9][A-Za-z0-9._@+\-]*\s*"
        title="Letters, digits and any of . _ @ + -"
        autofocus
        {...bind("user")}
      />
      <Choice label="Role" choices={named(ROLES)} {...bind("role")} />
    </FormDialog>
  );
}
