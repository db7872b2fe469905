<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x3" complete_nodeset="0x3">
    <info name="Description" value="The only RDMA NIC is on the other socket, and Ethernet is beside the GPU"/>
    <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[10-14]">
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[11-14]" pci_busid="0000:10:00.0">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[12-14]" pci_busid="0000:11:00.0">
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[13-13]" pci_busid="0000:12:00.0">
              <object type="PCIDev" pci_busid="0000:13:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
            </object>
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[14-14]" pci_busid="0000:12:01.0">
              <object type="PCIDev" pci_busid="0000:14:00.0" pci_type="0200 [8086:1521] [0000:0000] 00" pci_link_speed="63">
                <object type="OSDev" name="eth0" osdev_type="2"/>
              </object>
            </object>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2">
      <object type="NUMANode" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[80-81]">
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[81-81]" pci_busid="0000:80:00.0">
          <object type="PCIDev" pci_busid="0000:81:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
            <object type="OSDev" name="mlx5_0" osdev_type="3"/>
          </object>
        </object>
      </object>
    </object>
  </object>
</topology>
